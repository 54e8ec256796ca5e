version: v2
inputs:
  - directory: proto
    paths: [proto/stepkeep/v1]
plugins:
  - protoc_builtin: python
    protoc_path: [client/python/.venv/protoc/bin/python, -m, grpc_tools.protoc]
    strategy: all
    out: .
  - protoc_builtin: pyi
    protoc_path: [client/python/.venv/protoc/bin/python, -m, grpc_tools.protoc]
    strategy: all
    out: .
