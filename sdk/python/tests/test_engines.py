from support import Case

import bvisor
from bvisor import EngineChoice, Pool, SandboxConfig


class Engines(Case):
    def test_the_choice_is_reported(self):
        self.assertEqual(self.sb.engine, EngineChoice("portable", "it is the default"))
        if not next(f for f in bvisor.doctor() if f.name == "kernel-engine").present:
            self.assertRaises(bvisor.EngineError, self.sandbox, engine="kernel")
            return
        with Pool(SandboxConfig(dir=self.dir, engine="kernel"), size=1) as pool, pool.get() as sb, sb.fork() as fork:
            self.assertEqual({sb.engine, fork.engine}, {EngineChoice("kernel", "it was asked for")})
            self.assertEqual(fork.bash("stat -f -c %T /usr").stdout, b"overlayfs\n")

    def test_a_refusal(self):
        unfit = {"dir": self.dir, "without": ["namespaces"]}
        for start in (bvisor.Sandbox, lambda config: Pool(config, size=1)):
            self.assertRaisesRegex(bvisor.EngineError, "namespaces", start, SandboxConfig(engine="kernel", **unfit))
        choice = self.sandbox(engine="auto", without=["namespaces"]).engine
        self.assertEqual((choice.engine, "namespaces" in choice.why), ("portable", True))
        with self.assertRaisesRegex(bvisor.SandboxError, "unknown engine") as caught:
            self.sandbox(engine="fast")
        self.assertNotIsInstance(caught.exception, bvisor.EngineError)
