# The classic loop. Usage: sh instant.sh ITERATIONS AGENT
for _ in $(seq "$1"); do
    cat PROMPT.md | sh -c "$2" | grep -q '<promise>DONE</promise>' && exit 1
done
exit 0
