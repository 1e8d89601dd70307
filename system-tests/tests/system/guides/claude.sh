#!/bin/sh
# Stands in for Claude Code in the guides. It does what its prompt is about, for 40 cents.
[ "$1" != --version ] || { echo '2.1.358 (Claude Code)'; exit; }
prompt=$(cat)
[ -n "$prompt" ] || { echo 'Input must be provided'; exit 1; }

say() {
    printf '{"type":"result","subtype":"success","is_error":false,"result":"%s","total_cost_usd":0.4}\n' "$1"
    exit
}

test_for() {
    printf "const f = require('../src/%s');\nrequire('node:test')('%s', () => require('assert').equal(f('%s'), '%s'));\n" "$1" "$2" "$3" "$4" > "test/$2.test.js"
}

helper() {
    echo "module.exports = text => $2;" > "src/$1.js"
    test_for "$1" "$1" 'a b' "$3"
}

case $prompt in *'<verdict>'*) say '<verdict>APPROVE</verdict>' ;; esac

if [ ! -e package.json ] && { [ ! -e PLAN.md ] || [ "$RALPH_ITERATION" = 2 ]; }; then
    mkdir -p specs test
    echo 'A slug has lower-case words, joined by dashes.' > specs/slug.md
    echo 'node --test' > check.sh
    test_for slug words 'A b' a-b
    printf -- '- [ ] Join the words with dashes\n  Check: `node --test test/words.test.js`\n' > PLAN.md
    [ "$RALPH_ITERATION" = 2 ] || say 'I have drafted the plan.'
    test_for slug accents 'Café' cafe
    printf -- '- [ ] Drop accents\n  Check: `node --test test/accents.test.js`\n' >> PLAN.md
    say 'I have added an item.'
fi

item=${RALPH_ITEM:-$(sed -n 's/^- \[ \] //p' PLAN.md 2> /dev/null | head -1)}
[ -e PLAN.md ] || item=$(echo "$prompt" | grep '^Add ')
slug="text.toLowerCase().split(' ').join('-')"
mkdir -p src
case $item in
*shout*) helper shout 'text.toUpperCase()' 'A B' ;;
Join*) echo "module.exports = text => $slug;" > src/slug.js ;;
Drop*) printf '%s\n' "module.exports = text => $slug.normalize('NFD').replace(/\\p{M}/gu, '');" > src/slug.js ;;
*words*) helper words "text.split(' ').length" 2 ;;
*initials*) helper initials "text.split(' ').map(word => word[0]).join('')" ab ;;
*README*) ls src >> README.md ;;
*) say 'The test that fails is not part of the task.' ;;
esac
[ ! -e PLAN.md ] || ITEM=$item node -e "fs.writeFileSync('PLAN.md', fs.readFileSync('PLAN.md', 'utf8').replace('[ ] ' + process.env.ITEM, '[x] ' + process.env.ITEM))"
git add -A
git commit -qm "${item%%,*}"
[ -e PLAN.md ] || say '<promise>DONE</promise>'
say 'The item is done.'
