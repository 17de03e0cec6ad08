#!/usr/bin/env bash
# bash run.sh OUT [STAGE...] tests and times heed on this machine's GPU. See heed/docs/cuda.md, beside this file.
set -euo pipefail
if [ $# -eq 0 ] || [[ $1 == -* ]]; then
  echo "Usage: bash $0 OUT [STAGE...], where a stage is NAME, NAME=SECONDS or 'NAME ARGUMENT...'" >&2
  exit 1
fi
bundle=$(cd -- "$(dirname -- "$0")" && pwd)

# It runs in a copy, so the bundle may be read-only, and stays small enough to be carried again.
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/bin"
gzip -dc "$bundle/node.gz" >"$work/bin/node"
chmod +x "$work/bin/node"
PATH="$work/bin:$PATH"
node -e 'process.stdin.pipe(zlib.createBrotliDecompress()).pipe(process.stdout)' <"$bundle/runtime.tar.br" |
  tar -x -C "$work" --no-same-owner
cp -R "$bundle/heed/." "$work"
chmod -R u+w "$work"

# In the background, since bash would otherwise hold a scheduler's signal back until Node had ended.
node --import "$work/node_modules/tsx/dist/loader.mjs" "$work/scripts/gpu/main.ts" "$@" &
trap 'kill $!; wait $!' INT TERM
wait $!
