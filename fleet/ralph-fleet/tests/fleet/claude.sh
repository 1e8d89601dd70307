#!/bin/sh
# Stands in for Claude Code. Each call adds a file, runs the repository's agent.sh, and costs a dollar.
# While the test holds its iteration, it waits first.
[ "$1" != --version ] || { echo '2.1.0 (Claude Code)'; exit; }
cat > "$SIGNS/prompt-$RALPH_RUN-$RALPH_ITERATION"
echo "$$" >> "$SIGNS/calls-$RALPH_RUN"
while [ -e "$SIGNS/hold-$RALPH_ITERATION" ]; do sleep 0.05; done
touch "step-$RALPH_ITERATION"
said=$([ ! -e agent.sh ] || sh agent.sh)
printf '{"type":"result","subtype":"success","is_error":false,"result":"%s","total_cost_usd":1}\n' "${said:-Done.}"
