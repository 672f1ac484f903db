# Takes files from the client, on descriptor 3. Only `read` and `dd` may touch it: others read ahead.

BLOCK=65536

# Stops the installer when staging/ stops growing: a file under way leaves no room for heartbeats.
watch_transfer() {
    (
        exec 9<&- 3<&- >/dev/null 2>&1
        quiet=0
        seen=
        while [ "$quiet" -lt "$silence" ] && sleep 1; do
            kill -0 $$ || exit
            sizes=$(ls -lnR staging)
            if [ "$sizes" = "$seen" ]; then quiet=$((quiet + 1)); else quiet=0; fi
            seen=$sizes
        done
        kill -TERM $$
    ) &
    watcher=$!
}

# append_blocks PATH SIZE COUNT
append_blocks() {
    [ "$2" -gt 0 ] && [ "$3" -gt 0 ] || return 0
    dd bs="$2" count="$3" iflag=fullblock <&3 >>"staging/$1" 2>/dev/null &
    wait_for_worker || write_failed
}

# Names each lacking file, with the size and hash of what is there, so that the client can resume it.
ask_for_lacking() {
    printf '%s\n' "$found" -- "$lacking" |
        awk '$0 == "--" { wanted = 1; next } !wanted { have[$2] = $1; next } NF { print $2, have[$2] }' |
        while read -r path partial; do
            answer need "$path${partial:+ $partial $(wc -c <"staging/$path")}"
        done
    answer ready yes
}

# The client says `write PATH SIZE` or `append PATH SIZE` before the bytes, `copy PATH SOURCE`, and `end`.
receive_files() {
    watch_transfer
    ask_for_lacking
    while read -r verb path detail <&3 || stop; do
        case $verb in
            write | append)
                [ "$verb" = append ] || true >"staging/$path" || write_failed
                append_blocks "$path" $BLOCK $((detail / BLOCK))
                append_blocks "$path" $((detail % BLOCK)) 1
                ;;
            copy) cat "staging/$detail" >"staging/$path" || write_failed ;;
            end) break ;;
            *) stop ;;
        esac
    done
    stop_watching
    answer received yes
}

stage_from_client() {
    require_room "$size"
    stage_from_device
    receive_files
    watch_heartbeat
    find_lacking "$lacking"
    [ -z "$lacking" ] ||
        fail 5 transfer-damaged "$(printf '%s\n' "$lacking" | sed -n '1s/.*  //p') arrived damaged." \
            "Deploy again. If this repeats, test the device's storage and memory."
}
