package actors

import (
	"sync"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/asynkron/protoactor-go/eventstream"
	"github.com/asynkron/protoactor-go/extensions"
	cmap "github.com/orcaman/concurrent-map"
)

// registryBuckets are each split 32 ways again, which is plenty for one lock per core.
const registryBuckets = 4

// system is the process's one ActorSystem.
//
// It is put together by hand because actor.NewActorSystem makes 32,768 maps for its registry, which
// takes longer than starting a sandbox. This one has no logger. protoactor uses that only for dead
// letters, which nothing here subscribes to, and for panics, which node.survive recovers first.
var system = sync.OnceValue(func() *actor.ActorSystem {
	s := &actor.ActorSystem{Config: actor.NewConfig(), Extensions: extensions.NewExtensions(), EventStream: eventstream.NewEventStream()}
	buckets := make([]cmap.ConcurrentMap, registryBuckets)
	for i := range buckets {
		buckets[i] = cmap.New()
	}
	s.ProcessRegistry = &actor.ProcessRegistryValue{ActorSystem: s, Address: "nonhost", LocalPIDs: &actor.SliceMap{LocalPIDs: buckets}}
	s.Root = actor.NewRootContext(s, actor.EmptyMessageHeader)
	s.Guardians = actor.NewGuardians(s)
	s.DeadLetter = actor.NewDeadLetter(s)
	s.EventStream = eventstream.NewEventStream() // without the subscriber that would log
	s.Extensions.Register(actor.NewMetrics(s, nil))
	return s
})
