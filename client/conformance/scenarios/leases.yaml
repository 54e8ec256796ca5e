- name: the lease outlasts a body that blocks its thread
  script:
    - execute: $id
      lease_ttl: 3
      want: mine
      body:
        - run: slow
          at_most_once: true
          want: 1
          body:
            - block: 4
              meanwhile: [{owned: 3.8s}]
            - {execute: $id, agent: second, no_wait: true, error: {kind: busy}}
            - {return: 1}
        - {return: mine}
    - {ran: [slow]}
    - {rpc: GetWorkflow, like: {workflow: {executions: 1, crashes: 0}}}

- name: a restart of the sidecar during a body runs nothing again
  workflow:
    - run: plain
      input: 1
      want: 3
      body:
        - {run: guarded, at_most_once: true, want: 2, body: [{restart: null}, {spend: usd, amount: 1}, {return: 2}]}
        - {return: 3}
    - run: gated
      input: 4
      approval: {action: 5}
      meanwhile: [{waiting: gated}, {restart: null}, {decide: approve}]
      body: [{run: inner, input: 6, want: 7, body: [{restart: null}, {return: 7}]}]
  ran: [plain, plain/guarded, gated, gated/inner]
  journal:
    - {step: plain, like: {attempt: 1, result: {json: 3}}}
    - {step: gated/inner, like: {attempt: 1, parent_step_id: gated}}
    - {rpc: GetWorkflow, like: {workflow: {executions: 2, crashes: 0, spent: {usd: 1}}}}

- name: a second execution runs nothing, and gets the owner's result
  script:
    - execute: $id
      body: [{run: a, returns: 1}, {receive: go}, {return: first}]
      want: first
      meanwhile:
        - {waiting: go}
        - {execute: $id, agent: second, body: [{return: second}], meanwhile: [{owned: 100ms}, {signal: go, workflow_id: $id, value: 1}], want: first}
    - {ran: [a]}

- name: an execution numbers its calls, so that the sidecar can tell a late one
  script:
    - execute: $id
      body:
        - {run: pay, at_most_once: true, returns: 1}
    - rpc: ListEvents
      like: {events: [{}, {}, {change: {step_began: {}, serial: "1"}}, {change: {step_finished: {}, serial: "2"}}, {}, {}]}
