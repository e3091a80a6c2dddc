package serve

import (
	"os"
	"testing"
)

func TestTheEndOfInputClosesPools(t *testing.T) {
	c, stores := connect(t), t.TempDir()
	c.send(`{"id":1,"op":"new_pool","pool":1,"size":2,"config":{"store_dir":%q,"lifetime_ms":100}}`, stores)
	c.send(`{"id":2,"op":"pool_get","pool":1,"sandbox":2,"announce_end":true}`)
	c.send(`{"id":3,"op":"wait","sandbox":2}`)
	c.expect(`{"ended":2}`)
	c.expect(`{"id":3}`)
	c.send(`{"id":4,"op":"pool_get","pool":9,"sandbox":3}`)
	c.expect(`"code":"closed"`)
	if waiting, _ := os.ReadDir(stores); len(waiting) == 0 {
		t.Error("no sandbox is waiting")
	}
	_ = c.to.Close()
	<-c.ended
	if left, err := os.ReadDir(stores); len(left) > 0 || err != nil {
		t.Errorf("%v are left (%v)", left, err)
	}
}
