package mcptools

import (
	"context"
	"fmt"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	firstProgress = time.Second
	// progressInterval is far below the minute after which clients give up on a silent call.
	progressInterval = 5 * time.Second
)

// reportProgress tells the client that a call goes on, if it asked to be told. Nothing is sent after stop has returned.
func reportProgress(ctx context.Context, request *mcp.CallToolRequest) (stop func()) {
	token := request.Params.GetProgressToken()
	if token == nil {
		return func() {}
	}
	began, done, stopped := time.Now(), make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for wait := firstProgress; ; wait = progressInterval {
			select {
			case <-done:
				return
			case <-time.After(wait):
			}
			elapsed := time.Since(began).Round(time.Second)
			_ = request.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ // if the client has gone, so will the call
				ProgressToken: token, Progress: elapsed.Seconds(), Message: fmt.Sprintf("running for %v", elapsed),
			})
		}
	}()
	return func() {
		close(done)
		<-stopped
	}
}
