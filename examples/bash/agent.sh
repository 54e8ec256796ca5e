#!/usr/bin/env bash
# An agent that needs only grpcurl and jq. It drafts a message in a plain step,
# and appends it to the file OUTBOX in a guarded one. However often it is run or
# killed, a workflow's message is never appended twice without an operator's word.
#
#   agent.sh WORKFLOW_ID TEXT OUTBOX
#
# Text reaches JSON only through jq, so quotes and newlines in it are safe. As in
# any JSON string, bytes that are not UTF-8 become U+FFFD.
set -euo pipefail

if (($# != 3)); then
  echo "usage: $0 WORKFLOW_ID TEXT OUTBOX" >&2
  exit 2
fi
workflow=$1 text=$2 outbox=$3
addr=${STEPKEEP_ADDR:-127.0.0.1:7420}

# call METHOD sends the request on standard input.
call() { grpcurl -plaintext -d @ "$addr" "stepkeep.v1.AgentService/$1"; }

# leased METHOD adds the lease to the request.
leased() { jq --arg lease "$lease" '.lease = $lease' | call "$1"; }

# step ID GUARDED COMMAND sets $result to the step's recorded JSON. If there is
# none yet, it is what COMMAND prints when given the idempotency key.
step() {
  local id=$1 guarded=$2 command=$3 verdict
  verdict=$(jq -n --arg id "$id" --argjson guarded "$guarded" '{step_id: $id, guarded: $guarded}' | leased BeginStep)
  case $(jq -r 'keys[0]' <<<"$verdict") in
  execute)
    echo "$id: running" >&2
    # If the command fails, the script exits and the attempt has no outcome.
    result=$("$command" "$(jq -r .execute.idempotencyKey <<<"$verdict")")
    printf %s "$result" |
      jq -Rs --arg id "$id" --argjson verdict "$verdict" '{step_id: $id, attempt: $verdict.execute.attempt, result: {json: .}}' |
      leased FinishStep >/dev/null
    ;;
  recorded)
    echo "$id: replayed" >&2
    result=$(jq -r '.recorded | .result.json // (.error | halt_error(1))' <<<"$verdict")
    ;;
  *)
    jq -r '.uncertain.message // .' <<<"$verdict" >&2
    exit 1
    ;;
  esac
}

draft() { jq -cn --arg text "$text" '{text: $text, drafted: (now | todate)}'; }

send() { jq -c --arg key "$1" '.key = $key' <<<"$message" >>"$outbox" && jq -cn --arg key "$1" '{sent: $key}'; }

# Every call renews the lease. If the script is killed, the workflow is busy
# until the lease expires.
opened=$(jq -n --arg id "$workflow" --arg text "$text" \
  '{workflow_id: $id, name: "bash-agent", input: {json: ($text | tojson)}, lease_ttl: "30s"}' | call OpenWorkflow)
lease=$(jq -r '.lease // ""' <<<"$opened")
if [[ -z $lease ]]; then # the workflow has ended
  jq -r '.result.json // (.error | halt_error(1))' <<<"$opened"
  exit
fi

# Closing with no outcome releases the workflow for the next run.
trap 'leased CloseWorkflow <<<"{}" >/dev/null' EXIT

step draft false draft
message=$result
step send true send

printf %s "$result" | jq -Rs '{result: {json: .}}' | leased CloseWorkflow >/dev/null
trap - EXIT
printf '%s\n' "$result"
