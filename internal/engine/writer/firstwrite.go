package writer

import (
	"context"
	"sync"
	"time"
)

// firstWrite lets the first real write go ahead of the others. A webhook that treats dry runs differently then gets at one object only.
type firstWrite struct {
	once sync.Once
	done <-chan struct{}
}

// firstWritePatience keeps a first write that hangs from holding back the others.
const firstWritePatience = time.Second

// await returns when a write may be sent. Call judged once its reply has been compared with the original.
func (f *firstWrite) await(ctx context.Context) (judged func()) {
	judged = func() {}
	isFirst := false
	f.once.Do(func() {
		var patience context.Context
		patience, judged = context.WithTimeout(ctx, firstWritePatience)
		f.done = patience.Done()
		isFirst = true
	})
	if !isFirst {
		<-f.done
	}
	return judged
}
