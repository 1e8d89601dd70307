# The git work of a full iteration, with a kept index. Usage: sh full.sh ITERATIONS AGENT GATE STATE
set -e
agent=$2 gate=$3 state=$4
export GIT_INDEX_FILE="$state/index"

snapshot() {
    head=$(git rev-parse HEAD)
    git add -A
    tree=$(git write-tree)
}

judge() {
    sh -c "$gate" > "$state/$1.gate" 2>&1 || true
    snapshot
    git update-ref refs/shell/accepted "$tree"
    accepted=$tree
    echo "$1 $head $tree" >> "$state/journal"
}

git read-tree HEAD
snapshot
judge 0
for i in $(seq "$1"); do
    sh -c "$agent" < PROMPT.md > "$state/$i.log" 2>&1
    snapshot
    git diff-tree -p "$accepted" "$tree" > "$state/$i.patch"
    judge "$i"
done
