failed=0

check() {
    got=$(sh slug.sh "$2")
    if [ "$got" = "$3" ]; then
        echo "ok $1"
    else
        echo "not ok $1: wanted '$3', got '$got'"
        failed=1
    fi
}

check "lower case" "Ralph" "ralph"
check "dashes" "Fresh,  context" "fresh-context"
check "ends" "(Done!)" "done"
exit $failed
