# The resolver rule keeps Chromium from calling home.
chromium --headless --no-sandbox --disable-gpu --disable-background-networking --no-proxy-server \
	--host-resolver-rules='MAP * ~NOTFOUND' --window-size=640,480 --screenshot=shot.png "file://$PWD/page.html" >&2
python3 -c 'from PIL import Image; shot = Image.open("shot.png").convert("RGB"); print(shot.size, shot.getpixel((50, 50)))'
