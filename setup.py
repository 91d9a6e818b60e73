"""Packaging. Every fact about the package lives in settings.ini."""

from configparser import ConfigParser
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
parser = ConfigParser(interpolation=None)
parser.read(HERE / "settings.ini", encoding="utf-8")
settings = parser["DEFAULT"]

extras = {key[len("extra_") :]: value.split() for key, value in settings.items() if key.startswith("extra_")}
extras["dev"] = sorted({package for name in extras if name != "bench" for package in extras[name]})

setup(
    name=settings["lib_name"],
    version=settings["version"],
    description=settings["description"],
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    keywords=settings["keywords"].split(),
    author=settings["author"],
    license=settings["license"],
    python_requires=">=" + settings["min_python"],
    packages=find_packages(include=["bpe_nb", "bpe_nb.*"]),
    package_data={"bpe_nb": ["py.typed", "study.json"]},
    install_requires=settings["requirements"].split(),
    extras_require=extras,
    entry_points={"console_scripts": settings["console_scripts"].split()},
)
