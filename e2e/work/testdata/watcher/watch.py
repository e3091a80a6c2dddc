import os
import queue
import subprocess

from watchdog.events import FileSystemEventHandler
from watchdog.observers.inotify import InotifyObserver

events = queue.Queue()
handler = FileSystemEventHandler()
handler.on_any_event = events.put
observer = InotifyObserver()
observer.schedule(handler, "src", recursive=True)
observer.start()
for command, kind in [
    ("echo more >>src/deep/edited", "modified"),
    ("mkdir src/fresh; touch src/fresh/file", "created"),
    ("mv src/new-name src/deep", "moved"),
    ("rm src/deep/edited", "deleted"),
]:
    subprocess.run(command, shell=True, check=True)
    while (event := events.get(timeout=60)).is_directory or event.event_type != kind:
        pass
    print(kind, os.path.relpath(event.src_path))
observer.stop()
observer.join()
