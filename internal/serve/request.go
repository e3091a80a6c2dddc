package serve

import (
	"context"
	"encoding/json"
	"fmt"
	"syscall"

	"github.com/bvisor/bvisor"
)

// fields are those of all the operations.
type fields struct {
	Op          string `json:"op"`
	Sandbox     uint64 `json:"sandbox"`
	Fork        uint64 `json:"fork"`
	Config      config `json:"config"`
	AnnounceEnd bool   `json:"announce_end"`

	Pool      uint64       `json:"pool"`
	Size      int          `json:"size"`
	MaxIdleMS milliseconds `json:"max_idle_ms"`
	Mapping   string       `json:"mapping"`

	Argv      []text               `json:"argv"`
	Script    *text                `json:"script"`
	Env       []text               `json:"env"`
	Dir       text                 `json:"dir"`
	User      text                 `json:"user"`
	TimeoutMS milliseconds         `json:"timeout_ms"`
	Terminal  *bvisor.TerminalSize `json:"terminal"`
	Capture   bool                 `json:"capture"`

	sessionFields

	Command uint64         `json:"command"`
	Signal  syscall.Signal `json:"signal"`
	Group   bool           `json:"group"`

	Path      text    `json:"path"`
	To        text    `json:"to"`
	Mode      *uint32 `json:"mode"`
	Append    bool    `json:"append"`
	Parents   bool    `json:"parents"`
	MaxSize   int64   `json:"max_size"`
	NoFollow  bool    `json:"no_follow"`
	Recursive bool    `json:"recursive"`

	Dirs       []text              `json:"dirs"`
	AllowHooks bool                `json:"allow_hooks"`
	Gitignore  bool                `json:"gitignore"`
	Exclude    []text              `json:"exclude"`
	OnConflict bvisor.ConflictMode `json:"on_conflict"`
	Network    network             `json:"network"`
	Secrets    []secret            `json:"secrets"`
	Port       uint16              `json:"port"`
	Actor      string              `json:"actor"`
}

// creates returns the id of the sandbox that the request makes, or zero.
func (f *fields) creates() uint64 {
	return map[string]uint64{"new": f.Sandbox, "pool_get": f.Sandbox, "fork": f.Fork}[f.Op]
}

type request struct {
	fields
	server *server
	id     uint64
	ctx    context.Context
	cancel context.CancelFunc

	input, output, stderr *stream
	streams               []*stream

	pool, createdPool *promise[*bvisor.Pool]

	parent, created *promise[*hosted]
	hosted          *hosted
	sb              *bvisor.Sandbox
	handle          *handle       // the session or the buffer that the request makes or names
	after, finished chan struct{} // the request's place in its session's queue
	subject         *request      // the run that a signal is for
	command         *promise[*bvisor.Cmd]
}

// operation is one row of the protocol's table.
type operation struct {
	run           func(*request) (any, error)
	noSandbox     bool // needs no sandbox
	input, output bool // needs these streams
	runs          bool // runs a guest's program or script
}

// plain adapts an operation that has no result.
func plain(run func(*request) error) func(*request) (any, error) {
	return func(r *request) (any, error) { return nil, run(r) }
}

var operations = map[string]operation{
	"new":           {run: create, noSandbox: true},
	"fork":          {run: fork},
	"close":         {run: plain(closeSandbox), noSandbox: true},
	"new_pool":      {run: plain(newPool), noSandbox: true},
	"fork_pool":     {run: plain(forkPool)},
	"pool_get":      {run: toPool(poolGet), noSandbox: true},
	"pool_ready":    {run: toPool(poolReady), noSandbox: true},
	"pool_close":    {run: plain(closePool), noSandbox: true},
	"reset":         {run: plain(func(r *request) error { return r.sb.Reset(r.ctx) })},
	"kill_all":      {run: plain(func(r *request) error { return r.sb.KillAll(r.ctx) })},
	"wait":          {run: wait},
	"run":           {run: run, runs: true},
	"signal":        {run: toCommand(signal), noSandbox: true},
	"kill":          {run: toCommand(func(_ *request, cmd *bvisor.Cmd) error { return cmd.Kill() }), noSandbox: true},
	"resize":        {run: toCommand(resize), noSandbox: true},
	"session":       {run: startSession},
	"interpreter":   {run: startInterpreter},
	"session_run":   {run: runInSession, runs: true},
	"run_code":      {run: runCode, runs: true},
	"restart":       {run: restart},
	"recent_output": {run: recentOutput, output: true},
	"release":       {run: plain(release), noSandbox: true},
	"read_file":     {run: plain(readFile), output: true},
	"write_file":    {run: plain(writeFile), input: true},
	"stat":          {run: stat},
	"list":          {run: list},
	"mkdir":         {run: plain(func(r *request) error { return r.sb.MkdirAll(string(r.Path), r.mode(0o755)) })},
	"remove":        {run: plain(remove)},
	"rename":        {run: plain(func(r *request) error { return r.sb.Rename(string(r.Path), string(r.To)) })},
	"changes":       {run: changes},
	"diff":          {run: plain(diff), output: true},
	"summary":       {run: summary},
	"export":        {run: plain(export), output: true},
	"apply":         {run: apply},
	"set_network":   {run: plain(func(r *request) error { return r.sb.SetNetwork(r.ctx, r.Network.settings()) })},
	"set_secrets":   {run: plain(func(r *request) error { return r.sb.SetSecrets(r.ctx, asSecrets(r.Secrets)) })},
	"dial":          {run: plain(dial), input: true, output: true},
	"publish":       {run: publishPort},
	"wait_for_port": {run: plain(waitForPort)},
	"tree":          {run: tree},
	"kill_actor":    {run: plain(func(r *request) error { return r.sb.KillActor(r.Actor) })},
	"chaos_log":     {run: readChaosLog},
	"panic_actor":   {run: plain(panicActor)},
	"metrics":       {run: metrics, noSandbox: true},
	"events":        {run: plain(events), output: true},
	"doctor":        {run: func(r *request) (any, error) { return bvisor.Doctor(r.ctx, string(r.Path)) }, noSandbox: true},
}

func (r *request) serve(invalid error) {
	defer r.cancel()
	stop := context.AfterFunc(r.ctx, func() {
		for _, stream := range r.streams {
			// A cancelled command's last output is still wanted, and Wait bounds the time for it.
			if stream.incoming || !operations[r.Op].runs {
				stream.abort(context.Canceled)
			}
		}
	})
	var result any
	err := invalid
	if err == nil {
		result, err = r.perform()
	}
	stop()
	r.command.resolve(nil, nil)
	r.leaveHandle(err)
	s := r.server
	s.mutex.Lock()
	delete(s.requests, r.id)
	for _, stream := range r.streams {
		delete(s.streams, stream.id)
	}
	s.mutex.Unlock()
	if r.createdPool != nil {
		r.createdPool.resolve(nil, err)
	}
	if r.created != nil {
		r.created.resolve(nil, err)
	}
	for _, stream := range r.streams {
		stream.finish()
	}
	r.hosted.beforeAnswer()
	r.answer(result, err)
}

func (r *request) perform() (result any, err error) {
	op, known := operations[r.Op]
	switch {
	case !known:
		return nil, fmt.Errorf("unknown operation %q", r.Op)
	case op.input && r.input == nil || op.output && r.output == nil:
		return nil, fmt.Errorf("%s lacks a stream that it needs", r.Op)
	case op.noSandbox:
	case r.parent == nil:
		return nil, bvisor.ErrClosed
	default:
		if r.hosted, err = r.parent.await(r.ctx); err == nil {
			r.sb = r.hosted.Sandbox
		}
	}
	if err != nil {
		return nil, err
	}
	return op.run(r)
}

func (r *request) answer(result any, err error) {
	var payload []byte
	if err == nil && result != nil {
		payload, err = json.Marshal(result)
	}
	if err != nil {
		r.server.out.send(outgoing{ID: r.id, Error: describeError(err)}, nil)
		return
	}
	for ; len(payload) > maxPayload; payload = payload[maxPayload:] {
		r.server.out.send(outgoing{ID: r.id, More: true}, payload[:maxPayload])
	}
	r.server.out.send(outgoing{ID: r.id}, payload)
}
