- name: a recorded error is the same on the first run and on a replay
  pairs: true
  workflow:
    - run: coded
      body: [{fail: &declined {code: declined, message: no funds, details: {short: 9007199254740993}}}]
      error: {kind: step, step: coded, code: declined, message: no funds, details: {short: 9007199254740993}}
    - run: plain
      body: [{fail: {message: it broke}}]
      error: {kind: step, step: plain, code: "", message: {$contains: it broke}, details: null}
    - run: outer
      body: [{run: inner, body: [{fail: *declined}], error: {step: outer/inner}, raise: true}]
      error: {step: outer, code: declined, message: {$contains: no funds}, details: {short: 9007199254740993}}
    - run: wordy
      body: [{fail: {code: big, message: too much, details: {$repeat: d, times: 65536}}}]
      error: {code: big, message: {$contains: too much}, details: null}
  ran: [coded, plain, outer, outer/inner, wordy]
  journal:
    - {step: coded, like: {state: STEP_STATE_FAILED, error: {code: declined, message: no funds, details_json: {short: 9007199254740993}}}}

- name: a step that fails the workflow is its cause, and a resume runs it again
  pairs: true
  workflow:
    - {run: quote, returns: 1}
    - {run: pay, when: {pass: 1}, body: [{fail: {code: declined, message: no funds, details: [1]}}], error: {kind: step}, raise: true}
    - {run: pay, returns: paid}
  script:
    - {execute: $id, error: &failed {kind: workflow, code: declined, message: {$contains: no funds}, details: [1]}}
    - {execute: $id, agent: second, error: *failed}
    - {rpc: GetWorkflow, like: {error: {code: declined, cause: {step_id: pay, error: {code: declined, message: no funds, details_json: [1]}}}}}
    - {execute: $id, agent: second, resume_failed: true}
    - {ran: [quote, pay, pay @2]}

- name: retries go on until a result, the last attempt or a permanent error
  workflow:
    - run: flaky
      retry: &thrice {max_attempts: 3, initial_delay: 0.001}
      body: [{return: ok, when: {attempt: 3}}, {fail: {message: not yet}}]
      want: ok
    - run: hopeless
      retry: {max_attempts: 2, initial_delay: 0.001}
      body: [{fail: {code: first, message: no}, when: {attempt: 1}}, {fail: {code: last, message: no}}]
      error: {code: last}
    - run: permanent
      retry: *thrice
      body: [{fail: {code: gone, message: no, permanent: true}}]
      error: {code: gone, message: no}
  ran: [flaky, flaky @2, flaky @3, hopeless, hopeless @2, permanent]
  journal:
    - {step: flaky, like: {attempt: 3, failures: 2}}

- name: an error can set the delay
  workflow:
    - run: limited
      retry: {max_attempts: 2, initial_delay: 86400}
      body: [{return: ok, when: {attempt: 2}}, {fail: {code: "429", message: slow down, retry_after: 3600}}]
      meanwhile:
        - {rpc: GetStep, step_id: limited, until: {step: {state: STEP_STATE_RETRYING}}}
        - {skip: 61m}
      want: ok
  ran: [limited, limited @2]

- name: a retry replays the steps inside that succeeded, and runs those that failed
  workflow:
    - run: outer
      retry: {max_attempts: 2, initial_delay: 0.001}
      want: ok
      body:
        - {run: good, returns: 1}
        - {run: bad, when: {attempt: 1}, body: [{fail: {message: no}}], error: {kind: step}, raise: true}
        - {run: bad, returns: 2}
        - {return: ok}
  ran: [outer, outer/good, outer/bad, outer @2, outer/bad @2]
