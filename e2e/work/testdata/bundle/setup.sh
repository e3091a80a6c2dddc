mkdir shout app
echo '{"name": "shout", "version": "1.0.0", "main": "index.js"}' >shout/package.json
echo 'export const shout = text => text.toUpperCase();' >shout/index.js
echo '{"scripts": {"build": "esbuild main.ts --bundle --minify --outfile=dist/app.js"}}' >app/package.json
echo 'import { shout } from "shout"; const text: string = "bundled"; console.log(shout(text));' >app/main.ts
