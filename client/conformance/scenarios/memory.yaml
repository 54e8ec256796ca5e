- name: a replay reads what the first run read, and writes nothing
  pairs: true
  workflow:
    - {memory: get, namespace: $id, key: a/b, want: null}
    - {memory: list, namespace: $id, key: "", want: []}
    - {memory: put, namespace: $id, key: a/b, value: {n: 9007199254740993}, if_version: 0, want: 1}
    - {memory: put, namespace: $id, key: a/b, value: stale, if_version: 0, error: {message: {$contains: nothing was written}}}
    - {memory: get, namespace: $id, key: a/b, want: {version: 1, value: {n: 9007199254740993}}}
    - {memory: put, namespace: $id, key: c, value: null, want: 1}
    - {memory: get, namespace: $id, key: c, want: {version: 1, value: null}}
    - {memory: delete, namespace: $id, key: a/b, want: 2}
    - {memory: list, namespace: $id, key: "", want: [{key: c, version: 1, deleted: false}]}
    - {memory: history, namespace: $id, key: a/b, want: [{key: a/b, version: 2, deleted: true}, {key: a/b, version: 1, deleted: false}]}
    - {memory: revert, namespace: $id, key: a/b, to: 1, want: 3}
  journal:
    - {rpc: GetMemory, namespace: $id, key: a/b, like: {memory: {version: "3", json: {n: 9007199254740993}, workflow_id: $id}}}
    - {step: "memory.put:$id:a%2Fb#2", like: {error: {code: conflict}}}
    - {step: "memory.get:$id:c", like: {result: {json: {version: 1, value: null}}}}

- name: outside a workflow a call acts at once
  script:
    - {memory: put, namespace: $id, key: k, value: [1], want: 1}
    - {memory: put, namespace: $id, key: k, value: [2], if_version: 0, error: {kind: conflict}}
    - {memory: get, namespace: $id, key: k, want: {version: 1, value: [1]}}

- name: a governed write waits for a person
  workflow:
    - {rpc: GovernNamespace, namespace: $id, governed: true}
    - {memory: put, namespace: $id, key: k, value: 1, meanwhile: [{decide: approve}], want: 1}
    - {memory: put, namespace: $id, key: k, value: 2, meanwhile: [{decide: deny}], error: {kind: step, code: denied}}
  journal:
    - {rpc: GetMemory, namespace: $id, key: k, like: {memory: {version: "1", json: 1}}}
