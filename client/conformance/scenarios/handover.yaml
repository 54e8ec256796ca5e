- name: a workflow that is killed in one agent is finished in the next, with no body run twice
  pairs: true
  workflow:
    - {run: plan, input: &hard {"🚀": 1e21, "～": 9007199254740993, to: "<ann>", usd: 1.0}, returns: *hard}
    - {run: image, bytes: true, returns: {$bytes: AP/+gA==}}
    - {run: llm, want: a, body: [{spend: tokens, amount: 40}, {scope: a/b, body: [{run: tool, returns: null}]}, {return: a}]}
    - run: llm
      retry: {max_attempts: 2, initial_delay: 0.001}
      body: [{fail: {code: refused, message: no, details: *hard}}]
      error: {kind: step, step: "llm#2", code: refused, message: no, details: *hard}
    - {sleep: nap, seconds: 0.001}
    - {receive: go, meanwhile: [{signal: go, workflow_id: $id, value: *hard}], want: *hard}
    - {run: mail, at_most_once: true, approval: {action: *hard}, meanwhile: [{decide: approve}], returns: sent}
    - {child: job, workflow_name: $id-job, input: *hard, want: done}
    - {memory: put, namespace: $id, key: k, value: *hard, want: 1}
    - {write: notes, text: first, when: {pass: 1}}
    - {checkpoint: c, state: *hard, workspace: $dir, when: {pass: 1}, want: {number: 1, notes: []}}
    - {checkpoint: c, state: *hard, workspace: $dir, when: {pass: 2}, want: {number: 1, notes: []}}
    - {checkpoint: c, state: *hard, workspace: $dir, when: {pass: 3}, want: {number: 1, notes: [once more]}}
    - loop: l
      when: {pass: 1}
      state: 0
      body:
        - {run: edit, when: {argument: 0}, body: [{write: notes, text: second}]}
        - {return: {state: 1}, when: {argument: 0}}
        - {run: quote, returns: 1999}
        - {run: charge, at_most_once: true, input: *hard, body: [{kill: null}]}
    - loop: l
      when: {pass: 2}
      state: 0
      want: 2
      body:
        - {saw: {argument: 1}}
        - {run: quote, want: 1999}
        - {run: charge, input: *hard, reconcile: [{return: {happened: true, result: ch_1}}], want: ch_1}
        - {return: {state: 2, done: true}}
    - {file: notes, when: {pass: 2}, want: second}
    - {rewind: c, when: {pass: 2}, note: once more, keep: [l/2/charge]}
    - {file: notes, want: first}
    - {run: charge, at_most_once: true, input: *hard, want: ch_1}
    - {run: receipt, returns: filed}
    - {return: *hard}
  script:
    - serve: $id-job
      workflow: [{saw: {argument: *hard}}, {run: work}, {return: done}]
      body: [{execute: $id, workflow_name: order, input: *hard, budgets: {tokens: 100}}]
      error: {kind: killed}
    - {ran: [plan, image, llm, llm/a%2Fb/tool, "llm#2", "llm#2 @2", mail, work, l/1/edit, l/2/quote, l/2/charge]}
    - {execute: $id, agent: second, workflow_name: order, input: *hard, want: *hard}
    - {ran: [reconcile l/2/charge, receipt]}
    - {rpc: GetWorkflow, like: {workflow: {state: WORKFLOW_STATE_COMPLETED, crashes: 1, generation: 1, kept_effects: 0, spent: {tokens: 40}}}}
    - {rpc: GetMemory, namespace: $id, key: k, like: {memory: {version: "1"}}}
