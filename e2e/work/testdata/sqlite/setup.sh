sqlite3 data.db "pragma journal_mode = wal; create table t(who); insert into t values ('host')"
