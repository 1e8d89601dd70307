# Prints its argument as the last part of a URL.
printf '%s\n' "$1"
