# Paths are relative to the root of the repository, where the Makefile runs buf.
version: v2
inputs:
  - directory: .
    paths: [proto/stepkeep/v1]
plugins:
  - local: client/typescript/node_modules/.bin/protoc-gen-es
    out: gen
    opt: [target=ts, import_extension=js]
