export npm_config_offline=true npm_config_audit=false npm_config_fund=false npm_config_update_notifier=false
cd app
npm pack ../shout 2>/dev/null
npm install ./shout-1.0.0.tgz >&2
npm run build >&2
rm -r node_modules ../shout
node dist/app.js
