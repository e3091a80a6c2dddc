#!/bin/sh
# Makes, in the working directory, a git repository "repo" whose tests fail, and three patches. Only 2.patch mends it.
set -eu
mkdir -p repo/src/shop repo/tests
cd repo
printf '.venv/\n__pycache__/\n' >.gitignore
cat >src/shop/__init__.py <<'END'
def total(prices: list[int], discount: int) -> int:
    """Return the sum of the prices, less a discount in per cent."""
    return sum(prices) - discount
END
cat >tests/test_shop.py <<'END'
import unittest

from shop import total


class Total(unittest.TestCase):
    def test_discount(self):
        self.assertEqual(total([150, 50], 10), 180)

    def test_no_discount(self):
        self.assertEqual(total([5], 0), 5)
END
# setup.sh stands for something slow, such as pip install -e.
cat >setup.sh <<'END'
python3 -m venv --without-pip .venv
echo "$PWD/src" >"$(echo .venv/lib/*/site-packages)/shop.pth"
END
echo '.venv/bin/python -m unittest discover -s tests' >test.sh
git init -q
git add .
git -c user.name=sample -c user.email=sample@example.com commit -qm 'Add the shop'

n=0
for formula in '* discount // 100' '* (100 - discount) // 100' '- 2 * discount - 1'; do
	n=$((n + 1))
	sed -i "s|- discount\$|$formula|" src/shop/__init__.py
	git diff >../$n.patch
	git checkout -q .
done
