# Checks ECDSA signatures with OpenSSL. A list of keys has each one's base64 on a line.

# key_lines <PEM, which may start with a byte order mark.
key_lines() {
    tr -d ' \t\r' | awk '/^-----ENDPUBLICKEY/ { print key } /-----/ { key = ""; next } { key = key $0 }' | sort -u
}

# as_pem KEYS
as_pem() {
    printf '%s\n' "$1" | awk '{
        print "-----BEGIN PUBLIC KEY-----"
        for (at = 1; at <= length($0); at += 64) print substr($0, at, 64)
        print "-----END PUBLIC KEY-----"
    }'
}

# read_keys FOLDER: sets `held`. Damage must not pass for a device that checks nothing.
read_keys() {
    held=$({ key_lines <"$1/keys.pem"; } 2>/dev/null)
    [ -n "$held" ] ||
        fail 4 keys-unreadable "$1/keys.pem is missing, unreadable or holds no key." \
            "Put the public keys back there, or remove $1 and deploy with 'trusted_keys' again."
}

# is_signed KEYS SIGNATURE TEXT: whether one of the keys signed that text and a line end.
# All goes through pipes, as the disk may be full.
is_signed() {
    command -v openssl >/dev/null ||
        fail 4 missing-utility "The device has no 'openssl' command to check signatures with." "Install openssl there."
    for key in $1; do
        as_pem "$key" | {
            printf '%s' "$2" | openssl base64 -d -A | {
                printf '%s\n' "$3" | openssl dgst -sha256 -verify /proc/self/fd/4 -signature /proc/self/fd/5
            } 5<&0
        } 4<&0 2>/dev/null | grep -qx 'Verified OK' && return
    done
    return 1
}

# require_signed KEYS SIGNATURE TEXT WHAT
require_signed() {
    [ -n "$2" ] ||
        fail 4 unsigned-bundle "$4 is not signed, and this device takes only signed releases." \
            "Make it again with --sign and one of the device's keys."
    is_signed "$1" "$2" "$3" ||
        fail 4 untrusted-signature "$4 was signed by no key that this device trusts, or has changed since." \
            "Make it again with --sign and one of the device's keys."
}
