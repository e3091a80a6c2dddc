exec 3< <(exec inotifywait -mr -e close_write,move,delete --format '%e %w%f' src 2>&1)
until read -rt 60 line <&3 || exit; [ "$line" = 'Watches established.' ]; do :; done
echo more >>src/deep/edited
mv src/renamed src/new-name
rm src/removed
timeout 60 head -n 4 <&3
kill $!

python3 watch.py
