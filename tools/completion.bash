# shellcheck shell=bash
# Completion for auxtrace and auxtraced. It reads their --help, so it knows every command and option.

_auxtrace() {
    local program=$1 word=$2 previous=$3 help=(--help) choices
    if [[ $program == *auxtrace && $COMP_CWORD == 1 ]]; then
        choices=$("$program" --help | sed -n '/^Commands:/,/^$/s/^  \([a-z-]*\).*/\1/p')
    elif [[ $previous == --decoder ]]; then
        choices='auto opencsd'
    elif [[ $word == -* ]]; then
        [[ $program == *auxtraced ]] || help=("${COMP_WORDS[1]}" --help)
        choices=$("$program" "${help[@]}" | sed -En 's/^ {2,6}(-., )?(--[a-z0-9-]+).*/\2/p')
    fi 2>/dev/null
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}

# Anything else is taken for a file's name.
complete -o default -F _auxtrace auxtrace auxtraced
