version: v2
modules:
  - path: proto
lint:
  use:
    - STANDARD
    - COMMENTS
breaking:
  use:
    - FILE
    - FIELD_NO_DELETE_UNLESS_NUMBER_RESERVED
  # Stored records hold field numbers and no names, and no program outside reads their types.
  ignore_only:
    FIELD_SAME_NAME: [proto/stepkeep/stored]
    FIELD_SAME_JSON_NAME: [proto/stepkeep/stored]
    FIELD_NO_DELETE: [proto/stepkeep/stored]
