- name: a kill leaves a plain step to run again, and guarded ones to be settled
  script:
    # One kill cuts five bodies off.
    - execute: $id
      error: {kind: killed}
      body:
        - map: m
          items: [plain, found, lost, resolved, retried]
          limit: 5
          body:
            - {run: plain, when: {argument: plain}, body: [{meet: all, count: 5}, {kill: null}]}
            - {run: found, when: {argument: found}, at_most_once: true, body: &cut [{meet: all, count: 5}, {outlive: null}]}
            - {run: lost, when: {argument: lost}, at_most_once: true, body: *cut}
            - {run: resolved, when: {argument: resolved}, at_most_once: true, body: *cut}
            - {run: retried, when: {argument: retried}, at_most_once: true, body: *cut}
    - {ran: [m/0/plain, m/1/found, m/2/lost, m/3/resolved, m/4/retried], sorted: true}
    - {execute: $id, error: {kind: uncertain}}
    - {ran: [m/0/plain @2, reconcile m/1/found, reconcile m/2/lost, m/2/lost @2]}
    - {rpc: GetWorkflow, like: {workflow: {crashes: 1, state: WORKFLOW_STATE_PARKED, park: {reason: PARK_REASON_UNCERTAIN}}}}
    - {step: m/3/resolved, like: {kind: STEP_KIND_GUARDED, state: STEP_STATE_UNCERTAIN}}
    - {rpc: ResolveStep, step_id: m/3/resolved, done: {json: by hand}}
    - {rpc: ResolveStep, step_id: m/4/retried, retry: true}
    - {execute: $id}
    - {ran: [m/4/retried @2]}
    - {step: m/1/found, like: {attempt: 1, result: {json: ch_1}}}
  workflow:
    - map: m
      items: [plain, found, lost, resolved, retried]
      limit: 1
      body:
        - {run: plain, when: {argument: plain}, returns: again}
        - {run: found, when: {argument: found}, reconcile: [{return: {happened: true, result: ch_1}}], want: ch_1}
        - {run: lost, when: {argument: lost}, reconcile: [{return: {happened: false}}], returns: ch_2}
        - {run: resolved, when: {argument: resolved}, at_most_once: true, want: by hand}
        - {run: retried, when: {argument: retried}, at_most_once: true, returns: ch_3}

- name: a guarded error is retried only if nothing happened
  workflow:
    - run: dropped
      at_most_once: true
      retry: &twice {max_attempts: 2, initial_delay: 0.001}
      body: &drop [{return: ok, when: {attempt: 2}}, {fail: {code: reset, message: connection reset}}]
      error: {kind: step, code: reset}
    - run: declined
      at_most_once: true
      retry: *twice
      body: [{return: ok, when: {attempt: 2}}, {fail: {message: declined, not_done: true}}]
      want: ok
    - {run: happened, retry: *twice, body: *drop, reconcile: [{return: {happened: true, result: null}}], want: null}
    - {run: did not, retry: *twice, body: *drop, reconcile: [{return: {happened: false}}], want: ok}
  ran: [dropped, declined, declined @2, happened, reconcile happened, did not, reconcile did not, did not @2]

- name: a destination that cannot tell leaves the step uncertain, and the halt sticks
  script:
    - execute: $id
      error: {kind: uncertain}
      body:
        - run: outer
          error: {kind: uncertain}
          body:
            - {run: charge, body: [{fail: {message: reset}}], reconcile: [{fail: {message: down}}], error: {kind: uncertain}}
            - {return: swallowed}
        - {run: next, error: {kind: uncertain}}
        - {sleep: nap, seconds: 0, error: {kind: uncertain}}
        - {return: swallowed}
    - {ran: [outer, outer/charge, reconcile outer/charge]}
    - {step: outer, like: {result: null, error: null}}
    - {rpc: GetWorkflow, like: {workflow: {state: WORKFLOW_STATE_PARKED, crashes: 0, park: {step_id: outer/charge}}}}
    - {rpc: ResolveStep, step_id: outer/charge, fail: {code: refused, message: the bank said no}}
    - execute: $id
      body: [{run: outer, body: [{run: charge, at_most_once: true, error: {kind: step, code: refused, message: the bank said no}}]}]
    - {ran: [outer @2]}

- name: a timeout fails a plain step, and leaves a guarded one uncertain
  script:
    - execute: $id
      error: {kind: uncertain}
      body:
        - {run: plain, timeout: 0.05, body: &late [{block: 0.1}, {fail: {message: gave up}}], error: {kind: step, code: timeout}}
        - {run: charge, at_most_once: true, timeout: 0.05, body: *late}
    - {step: charge, like: {state: STEP_STATE_UNCERTAIN, attempt: 1}}

- name: a call that the body aborts leaves a guarded step uncertain
  script:
    - execute: $id
      error: {kind: uncertain, message: {$contains: it aborted a call of its own}}
      body:
        - run: found
          body: &abort [{fail: {message: gave up, aborted: true}}]
          reconcile: [{return: {happened: true, result: ch_1}}]
          want: ch_1
        - run: unsent
          at_most_once: true
          retry: {max_attempts: 2, initial_delay: 0.001}
          body: [{return: ch_2, when: {attempt: 2}}, {fail: {message: gave up, aborted: true, not_done: true}}]
          want: ch_2
        - {run: charge, at_most_once: true, retry: {max_attempts: 2}, body: *abort, error: {kind: uncertain}}
        - {return: unpaid}
    - {ran: [found, reconcile found, unsent, unsent @2, charge]}
    - {step: charge, like: {state: STEP_STATE_UNCERTAIN, attempt: 1}}
    - {rpc: GetWorkflow, like: {workflow: {state: WORKFLOW_STATE_PARKED, park: {step_id: charge}}}}
