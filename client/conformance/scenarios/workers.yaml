- name: a worker runs the children of a workflow, once each
  pairs: true
  workflow:
    - {child: ok, workflow_name: $id-job, input: {n: 9007199254740993}, want: done}
    - {child: bad, workflow_name: $id-job, input: bad, id: $id-chosen, error: {kind: step, step: bad.result, code: broken}}
    - {fail: {message: stop}, when: {pass: 1}}
  script:
    - serve: $id-job
      agent: second
      workflow:
        - {fail: {code: broken, message: no}, when: {argument: bad}}
        - {saw: {argument: {n: 9007199254740993}}}
        - {run: work, returns: 1}
        - {return: done}
      body:
        - {execute: $id, agent: first, error: {kind: workflow, message: {$contains: stop}}}
    - {execute: $id, agent: second, resume_failed: true}
    - {ran: [work]}
    - {rpc: GetWorkflow, workflow_id: $id-chosen, like: {workflow: {state: WORKFLOW_STATE_FAILED, parent_workflow_id: $id, executions: 1}}}

- name: a worker unloads a workflow that only waits, and takes it up when it wakes
  script:
    - {start: $id, workflow_name: $id-job, input: [1]}
    - {start: $id, workflow_name: $id-job, input: [1.0]}
    - {start: $id, workflow_name: $id-job, input: [2], error: {kind: conflict}}
    - serve: $id-job
      idle_time: 0.02
      workflow:
        - {saw: {argument: [1]}}
        - {run: before, returns: 1}
        - {receive: go, want: now}
        - {run: after, returns: 2}
        - {return: done}
      body:
        - {rpc: GetWorkflow, until: {workflow: {state: WORKFLOW_STATE_WAITING, owner: "", no_worker: false}}}
        - {signal: go, workflow_id: $id, value: now}
        - {await: $id, want: done}
    - {ran: [before, after]}
    - {rpc: GetWorkflow, like: {workflow: {executions: 2, crashes: 0}}}

- name: a worker that stops releases what it holds, with no crash
  script:
    - {start: $id, workflow_name: $id-job}
    - serve: $id-job
      workflow: [{run: before, returns: 1}, {receive: go}]
      body: [{waiting: go}]
    - {rpc: GetWorkflow, like: {workflow: {state: WORKFLOW_STATE_WAITING, owner: "", crashes: 0}}}
    - {ran: [before]}
