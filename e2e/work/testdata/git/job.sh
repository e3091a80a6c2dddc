git config --global user.name Guest
git config --global user.email guest@example.com

# A local clone makes hard links to the host's objects.
git clone -q origin clone
cd clone
git worktree add -q ../tree topic
cd ../tree
git rebase main >&2 || git status --short
echo merged >shared
git add shared
GIT_EDITOR=true git rebase --continue >&2
git push -q --force origin topic
cd ../clone
git worktree remove ../tree
git worktree list | wc -l

cd ../origin
git merge -q --ff-only topic
git gc -q --prune=now
git fsck --strict >&2
git log --format='%s %cn'
cat shared extra
git clone -q --depth 1 "file://$PWD" ../shallow
git -C ../shallow log --format=%s
