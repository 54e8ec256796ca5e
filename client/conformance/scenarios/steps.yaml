- name: a replay gets each result and runs no body
  workflow:
    - {run: llm, returns: a}
    - {run: llm, returns: b}
    - {run: "llm#2", returns: c}
    - scope: a/b
      want: e
      body: [{run: llm, returns: d}, {return: e}]
    - run: turn
      want: g
      body: [{run: llm, returns: f}, {return: g}]
  ran: [llm, "llm#2", llm%232, a%2Fb/llm, turn, turn/llm]
  journal:
    - {step: "llm#2", like: {kind: STEP_KIND_PLAIN, attempt: 1, input_hash: "", result: {json: b}}}
    - {step: a%2Fb/llm, like: {parent_step_id: "", result: {json: d}}}
    - {step: turn/llm, like: {parent_step_id: turn, result: {json: f}}}
    - {rpc: GetWorkflow, like: {workflow: {state: WORKFLOW_STATE_COMPLETED, steps: 6, crashes: 0}, result: {json: replayed}}}

- name: an ended workflow gives its outcome and is bound to its name and input
  pairs: true
  workflow:
    - {return: {total: 9007199254740993}}
  script:
    - {execute: $id, workflow_name: order, input: {a: 1.0, b: "<é>"}, want: {total: 9007199254740993}}
    - {execute: $id, agent: second, workflow_name: order, input: {b: "<é>", a: 1}, body: [{return: again}], want: {total: 9007199254740993}}
    - {execute: $id, agent: second, workflow_name: order, input: {a: 2}, error: {kind: conflict}}
    - {execute: $id, agent: second, workflow_name: refund, input: {a: 1, b: "<é>"}, error: {kind: conflict}}
    - {rpc: GetWorkflow, like: {workflow: {name: order, executions: 1}, input: {json: {a: 1, b: "<é>"}}}}

- name: another input is a mismatch, and the first still replays
  script:
    - execute: $id
      body: [{run: pay, input: {to: ann, usd: 100}, returns: paid}, {fail: {message: stop}}]
      error: {kind: workflow}
    - execute: $id
      resume_failed: true
      body: [{run: pay, input: {to: ann, usd: 900}, error: {kind: mismatch}, raise: true}]
      error: {kind: mismatch}
    - {rpc: GetWorkflow, like: {workflow: {state: WORKFLOW_STATE_PARKED, park: {reason: PARK_REASON_MISMATCH, step_id: pay}}}}
    - execute: $id
      body: [{run: pay, at_most_once: true, input: {to: ann, usd: 100}, error: {kind: mismatch}, raise: true}]
      error: {kind: mismatch}
    - execute: $id
      body: [{run: pay, error: {kind: mismatch}, raise: true}]
      error: {kind: mismatch}
    - execute: $id
      body: [{run: pay, input: {usd: 100, to: ann}, want: paid}, {return: done}]
      want: done
    - {ran: [pay]}

- name: a guarded name may repeat with an input
  workflow:
    - {run: mail, at_most_once: true, returns: 1}
    - {run: mail, at_most_once: true, input: bob, returns: 2}
  ran: [mail, "mail#2"]

- name: a step outside a workflow or with a bad name is refused before its body
  script:
    - {run: stray, error: {kind: invalid}}
    - execute: $id
      body:
        - {run: "", error: {kind: invalid}}
        - {run: "a\nb", error: {kind: invalid}}
        - {run: {$repeat: é, times: 1025}, error: {kind: invalid}}
        - {spend: usd, amount: 1, error: {kind: invalid}}
        - {run: fine, returns: 1}
    - {ran: [fine]}

- name: another version is refused unless it upgrades
  script:
    - {execute: $id, version: v1, body: [{run: a, returns: 1}, {fail: {message: stop}}], error: {kind: workflow}}
    - {rpc: ResumeWorkflow}
    - {execute: $id, version: v2, error: {kind: mismatch}}
    - {execute: $id, version: v2, upgrade_from: [v1], body: [{run: a, want: 1}]}
    - {ran: [a]}
    - {rpc: GetWorkflow, like: {workflow: {version: v2, started_version: v1}}}

- name: a map keeps its order, and a race its winner
  pairs: true
  workflow:
    - map: all
      items: [a, b]
      limit: 2
      want: [A, B]
      body:
        - {run: read, when: {argument: a}, want: 1, body: [{meet: both, count: 2}, {return: 1}]}
        - {meet: both, count: 2, when: {argument: b, pass: 1}}
        - {return: A, when: {argument: a}}
        - {return: B}
    - race: first
      want: {winner: 1, result: fast}
      branches:
        - [{receive: never}]
        - [{waiting: first/0/never}, {run: quick, returns: 2}, {return: fast}]
  ran: [all/0/read, first/1/quick]
  journal:
    - {step: all/0/read, like: {parent_step_id: all}}
    - {step: first, like: {result: {json: {winner: 1, result: fast}}}}
    - {rpc: GetWorkflow, like: {workflow: {waiting_steps: 0}}}

- name: the first failure of a map is its outcome, and starts no further item
  workflow:
    - map: all
      items: [a, b]
      limit: 1
      error: {kind: step, step: all, code: bad}
      body: [{run: read, body: [{fail: {code: bad, message: unreadable}}], error: {code: bad}, raise: true}]
  ran: [all/0/read]
