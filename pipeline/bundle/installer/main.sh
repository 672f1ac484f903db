# The command line. jetship itself also passes --do, --model, --release, --size, --silence, --when,
# --attempt, --keys, --signature and --untrusted, and puts SHA256SUMS in the variable `sums`.

USAGE="Usage: install.sh BUNDLE.tar [--root DIR] [--keep N] [--after-activate COMMAND] \
[--health-check COMMAND] [--smoke-timeout S] [--hook-timeout S] [--lock-wait S] [--who TEXT] \
[--trusted-keys FILE] [--porcelain]"

usage() {
    fail 1 usage "$1" "$USAGE"
}

require_number() {
    case $2 in
        '' | *[!0-9]* | 0* | ??????????*) usage "$1 takes a whole number above 0, not '$2'." ;;
    esac
}

# offer_keys PEM SOURCE
offer_keys() {
    its_keys=$(printf '%s\n' "$1" | key_lines)
    [ -n "$its_keys" ] ||
        fail 2 bad-key "$2 holds no public key in PEM." "Make one with: openssl pkey -in KEY.pem -pubout"
    # The DER names the curve, and ends in a whole or a compressed point.
    ! printf '%s\n' "$its_keys" | grep -Eqvx 'M..wEwYHKoZIzj0CAQYIKoZIzj0DAQcD(QgAE.{86}==|IgA.{44}=)' ||
        fail 2 bad-key "$2 holds a key that is damaged, or is not ECDSA P-256." \
            "Give the public half of a key from: openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256"
    offered=$({ printf '%s\n' "$1"; [ -z "$offered" ] || as_pem "$offered"; } | key_lines)
}

parse_arguments() {
    # shellcheck disable=SC2088
    root='~/jetship' action=install keep=5 smoke_timeout=900 hook_timeout=60 lock_wait=25 when=- attempt=-
    bundle='' model='' release='' size='' silence='' who='' after_activate='' health_check='' porcelain=''
    offered='' signature='' untrusted=''
    while [ $# -gt 0 ]; do
        case $1 in
            --porcelain) porcelain=yes; shift; continue ;;
            -h | --help) echo "$USAGE"; exit ;;
            --keep | --*-timeout | --lock-wait) require_number "$1" "${2-}" ;;
            -*) [ $# -gt 1 ] || usage "$1 needs a value." ;;
            *) [ -z "$bundle" ] || usage "Give one bundle at a time."; bundle=$1; shift; continue ;;
        esac
        case $1 in
            --root) root=$2 ;;
            --keep) keep=$2 ;;
            --after-activate) after_activate=$2 ;;
            --health-check) health_check=$2 ;;
            --smoke-timeout) smoke_timeout=$2 ;;
            --hook-timeout) hook_timeout=$2 ;;
            --lock-wait) lock_wait=$2 ;;
            --who) who=$2 ;;
            --when) when=$2 ;;
            --do) action=$2 ;;
            --model) model=$2 ;;
            --release) release=$2 ;;
            --size) size=$2 ;;
            --silence) silence=$2 ;;
            --attempt) attempt=$2 ;;
            --trusted-keys) offer_keys "$(cat "$2")" "$2" ;;
            --keys) offer_keys "$2" --keys ;;
            --signature) signature=$2 ;;
            --untrusted) untrusted=$2 ;;
            *) usage "There is no option $1." ;;
        esac
        shift 2
    done
    [ "$action" != install ] || [ -n "$bundle" ] || usage "Name the bundle to install."
    case $bundle in
        '' | /*) ;;
        *) bundle=$origin/$bundle ;;
    esac
    byline=$(printf '%s\t%s\t%s' "$when" "$(one_line "${who:-$(id -un) on the device}")" "$attempt")
}

set_home() {
    # shellcheck disable=SC2088
    case $root in
        '~' | '~/'*) home=$HOME${root#?} ;;
        /*) home=$root ;;
        *) home=$origin/$root ;;
    esac
    home=${home%/}/$model
}

require_utilities() {
    for utility in awk dd df find flock mktemp readlink sha256sum sync timeout xargs; do
        command -v $utility >/dev/null ||
            fail 4 missing-utility "The device has no '$utility' command." \
                "Install coreutils, findutils, util-linux and awk there, or busybox."
    done
}

main() {
    origin=$PWD user_locale=${LC_ALL-}
    export LC_ALL=C
    unset CDPATH TAR_OPTIONS
    locked='' unclaimed='' made_from='' worker='' watcher='' staging_is_waste='' rejected_was_kept=''
    held='' keys='' admitted=''
    parse_arguments "$@"
    require_utilities
    choose_hasher
    set_home
    exec 3<&0 </dev/null
    trap clean_up EXIT
    trap stop TERM INT HUP
    # A handler, since an ignored signal would stay ignored in the user's service.
    trap : PIPE
    case $action in
        install) do_install ;;
        deploy) install_release stage_from_client ;;
        survey) do_survey ;;
        smoke) do_smoke ;;
        rollback) do_rollback ;;
        undo) do_undo ;;
        status) do_status ;;
        *) usage "There is no action $action." ;;
    esac
    answer finished yes
}

main "$@"
