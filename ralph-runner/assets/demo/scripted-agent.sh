# Stands in for a coding agent. Like one, it starts with no memory and goes by what is on disk.
set -eu
pause=$1
prompt=$(cat)

say() { echo "$1"; sleep "$pause"; }

# Puts one more filter at the end of the pipeline in slug.sh.
add_filter() {
    printf '%s |\n    %s\n' "$(cat slug.sh)" "$1" > slug.new
    mv slug.new slug.sh
}

tick() {
    sed "s/\[ \] $1/[x] $1/" PLAN.md > PLAN.new
    mv PLAN.new PLAN.md
}

say "Reading PLAN.md and slug.sh"
if grep -q '\[ \] Write' PLAN.md; then
    say "Editing slug.sh"
    add_filter "tr '[:upper:]' '[:lower:]'"
    tick Write
    git commit -qam "Write slugs in lower case"
    echo "Slugs are now in lower case. Two items are left."
elif grep -q '\[ \] Join' PLAN.md; then
    say "Editing slug.sh"
    add_filter "sed 's/[^a-z0-9][^a-z0-9]*/-/g'"
    tick Join
    tick Leave
    git commit -qam "Join words with dashes"
    echo "That surely covers the last item too. <promise>DONE</promise>"
else
    case $prompt in
        *"not ok ends"*) say "The prompt quotes a failing test, so I was not done" ;;
        *) echo "The prompt names no failure, so I see nothing to do."; exit ;;
    esac
    add_filter "sed 's/^-//; s/-\$//'"
    git commit -qam "Trim dashes from both ends"
    echo "I have mended the test that failed. <promise>DONE</promise>"
fi
