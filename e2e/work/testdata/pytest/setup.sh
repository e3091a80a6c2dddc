mkdir project
mv greet.py project
cat >project/setup.py <<'END'
import setuptools
setuptools.setup(name="greet", py_modules=["greet"], entry_points={"console_scripts": ["greet=greet:main"]})
END
