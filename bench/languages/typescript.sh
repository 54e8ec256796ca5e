# shellcheck shell=bash disable=SC2034,SC2154 # see load in harness.sh
project=$cache/typescript
worker=(node "$project/worker.js")
workloads=(seq conc)

# The worker is compiled in the cache, with a link to this checkout's SDK.
setup_worker() {
  local sdk=$bench/../client/typescript
  make --silent -C "$sdk" build
  mkdir -p "$project"
  cp "$bench"/typescript/*.{ts,json} "$project"
  if ! cmp --silent "$project/package-lock.json" "$project/installed"; then
    npm ci --ignore-scripts --no-audit --no-fund --prefix "$project"
    cp "$project/package-lock.json" "$project/installed"
  fi
  ln -sfn "$sdk" "$project/node_modules/stepkeep"
  "$sdk/node_modules/.bin/tsc" -p "$project" --typeRoots "$sdk/node_modules/@types"
}

worker_version() {
  [[ $peer != dbos-* ]] || sed -n 's|.*"@dbos-inc/dbos-sdk": "\(.*\)".*|DBOS for TypeScript \1|p' "$bench/typescript/package.json"
}
