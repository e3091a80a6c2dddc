# A reader keeps its snapshot while another process writes, and a writer excludes others.
python3 snapshot.py

for who in a b c; do
	for _ in {1..25}; do echo "insert into t values ('$who');"; done |
		sqlite3 -bail -cmd '.timeout 100000' -cmd 'pragma synchronous = off' data.db &
done
wait
sqlite3 data.db 'pragma journal_mode; pragma integrity_check; select who, count(*) from t group by who'
ls data.db*
