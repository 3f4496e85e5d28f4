package main

import (
	"fmt"
	"sync/atomic"
	"time"
)

const markLabel = "bench/mark"

// tally counts passes, and tells the benchmark of those that it waits for.
type tally struct {
	objects int64
	passes  atomic.Int64
}

// pass is true for the one that completes the first sync.
func (t *tally) pass(labels map[string]string) bool {
	passes := t.passes.Add(1)
	if passes == 1 {
		fmt.Println(`"Started"`)
	}
	if mark, ok := labels[markLabel]; ok {
		fmt.Printf(`{"Seen":{"mark":%q,"passes":%d,"unix_nanos":%d}}`+"\n", mark, passes, time.Now().UnixNano())
	}
	if passes == t.objects {
		fmt.Println(`"Synced"`)
	}
	return passes == t.objects
}
