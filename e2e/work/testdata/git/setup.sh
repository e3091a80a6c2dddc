git init -q -b main origin
cd origin
git config user.name Host
git config user.email host@example.com
echo base >shared
git add . && git commit -qm base
git checkout -qb topic
echo topic >shared && git commit -qam conflicting
echo extra >extra && git add . && git commit -qm extra
git checkout -q main
echo main >shared && git commit -qam ahead
