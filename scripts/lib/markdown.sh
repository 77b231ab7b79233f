# shellcheck shell=bash
# Tables in Markdown. A figure that is missing is an empty string, and is shown as a dash.

# table TITLE HEADINGS...
table() {
    printf '\n## %s\n\n' "$1"
    shift
    row "$@"
    printf '|---%.0s' "$@"
    echo '|'
}

row() {
    printf '| %s ' "${@}"
    echo '|'
}

# show NUMBER [UNIT]: to three digits, or whole and with commas.
show() {
    [[ -n $1 ]] || { echo - && return; }
    awk -v number="$1" -v unit="${2:+ $2}" 'BEGIN {
        size = number < 0 ? -number : number
        decimals = size >= 100 || number == int(number) ? 0 : size >= 10 ? 1 : size >= 0.1 ? 2 : 3
        text = sprintf("%." decimals "f", number)
        while (match(text, /[0-9][0-9][0-9][0-9](,|$)/))
            text = substr(text, 1, RSTART) "," substr(text, RSTART + 1)
        print text unit
    }'
}
