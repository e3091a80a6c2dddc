import sqlite3
import subprocess

count = "select count(*) from t"
db = sqlite3.connect("data.db", isolation_level=None)
db.execute("begin")
before = db.execute(count).fetchone()
subprocess.run(["sqlite3", "data.db", "insert into t values ('other')"], check=True)
during = db.execute(count).fetchone()
db.execute("commit")
print(*before, *during, *db.execute(count).fetchone())

db.execute("begin immediate")
other = subprocess.run(["sqlite3", "data.db", "delete from t"], capture_output=True)
print("locked out:", b"locked" in other.stderr)
