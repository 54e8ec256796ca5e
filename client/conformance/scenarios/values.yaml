- name: JSON comes back as it went in
  pairs: true
  workflow:
    - {run: nothing, returns: null}
    - {run: empty, returns: [false, 0, "", [], {}]}
    - {run: integers, returns: &integers [9007199254740991, 9007199254740993, -9223372036854775808, 1000000000000000000000000000001]}
    - {run: doubles, returns: &doubles [0.1, -2.5, 1e21, 5e-324, 1.7976931348623157e308]}
    - {run: text, returns: &text {"🚀": "<a> & \0 \u2028 \"9007199254740993\"", __proto__: {a: 1}}}
  ran: [nothing, empty, integers, doubles, text]
  journal:
    - {step: nothing, like: {result: {json: null}}}
    - {step: integers, like: {result: {json: *integers}}}
    - {step: doubles, like: {result: {json: *doubles}}}
    - {step: text, like: {result: {json: *text}}}

- name: bytes are recorded raw
  pairs: true
  workflow:
    - {run: some, bytes: true, returns: {$bytes: AP/+gA==}}
    - {run: none, bytes: true, returns: {$bytes: ""}}
  ran: [some, none]
  journal:
    - {step: some, like: {result: {data: AP/+gA==}}}
    - {step: none, like: {result: {data: ""}}}

- name: bytes in an input are hashed as standard base64
  workflow:
    - {run: upload, input: {$bytes: +//+AA==}, when: {pass: 1}}
    - {run: upload, input: +//+AA==, when: {pass: 2}}
  ran: [upload]

- name: a value over 3 MiB goes through a blob
  workflow:
    # With its quotes it is two bytes over, and far under in characters.
    - {run: text, returns: {$repeat: 日, times: 1048576}}
  ran: [text]
  journal:
    - {step: text, like: {state: STEP_STATE_SUCCEEDED, result: {blob: {json: true, size: "3145730"}}}}

- name: a result that cannot be encoded is a failure, and is not retried
  workflow:
    - run: nan
      retry: {max_attempts: 3, initial_delay: 0.001}
      body: [{return: {$unencodable: true}}]
      error: {kind: step, step: nan, code: unencodable}
  ran: [nan]

- name: the time and an ID are steps
  pairs: true
  workflow:
    - {now: null}
    - {new_id: null}
  journal:
    - {step: now, like: {kind: STEP_KIND_PLAIN, state: STEP_STATE_SUCCEEDED, input_hash: ""}}
    - {step: new-id, like: {kind: STEP_KIND_PLAIN, state: STEP_STATE_SUCCEEDED, input_hash: ""}}

- name: a recorded time is RFC 3339, with up to nine decimals
  script:
    - {execute: $id, body: [{run: now, returns: "2030-01-02T03:04:05.678000001Z"}, {run: now, returns: "2030-01-02T03:04:05Z"}, {fail: {message: stop}}], error: {kind: workflow}}
    - {execute: $id, resume_failed: true, body: [{now: null, want: 1893553445678}, {now: null, want: 1893553445000}]}
