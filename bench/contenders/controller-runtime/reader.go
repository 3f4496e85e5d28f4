package main

import (
	"context"
	"fmt"
	"runtime"
	"time"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

const (
	groupLabel = "bench/group"
	groupSize  = 100
	listFor    = 300 * time.Millisecond
)

// addReader adds a controller whose pass reads one field.
func addReader[T any, P interface {
	*T
	client.Object
}](manager ctrl.Manager, s settings, t *tally, read func(P) int, onceSynced func(context.Context) error) error {
	pass := func(ctx context.Context, object P) (ctrl.Result, error) {
		runtime.KeepAlive(read(object))
		if t.pass(object.GetLabels()) && onceSynced != nil {
			return ctrl.Result{}, onceSynced(ctx)
		}
		time.Sleep(s.pause)
		return ctrl.Result{}, nil
	}
	return ctrl.NewControllerManagedBy(manager).For(P(new(T))).Complete(reconcile.AsReconciler(manager.GetClient(), passFunc[P](pass)))
}

type passFunc[P client.Object] func(context.Context, P) (ctrl.Result, error)

func (f passFunc[P]) Reconcile(ctx context.Context, object P) (ctrl.Result, error) {
	return f(ctx, object)
}

// addLister times lists of Pods. A label selector would scan the cache, so the label has an index too.
func addLister(manager ctrl.Manager, s settings, t *tally) error {
	indexes := []struct {
		name, prefix string
		value        func(*corev1.Pod) string
	}{
		{"Label", "group", func(pod *corev1.Pod) string { return pod.Labels[groupLabel] }},
		{"Index", "node", func(pod *corev1.Pod) string { return pod.Spec.NodeName }},
	}
	for _, index := range indexes {
		values := func(pod client.Object) []string { return []string{index.value(pod.(*corev1.Pod))} }
		if err := manager.GetFieldIndexer().IndexField(context.Background(), &corev1.Pod{}, index.name, values); err != nil {
			return err
		}
	}
	listAll := func(ctx context.Context) error {
		for _, index := range indexes {
			list := func(value string) (int, error) {
				var pods corev1.PodList
				err := manager.GetClient().List(ctx, &pods, client.MatchingFields{index.name: value})
				return len(pods.Items), err
			}
			if err := timeLists(index.name, index.prefix, s.objects/groupSize, list); err != nil {
				return err
			}
		}
		return nil
	}
	return addReader(manager, s, t, func(pod *corev1.Pod) int { return len(pod.Spec.NodeName) }, listAll)
}

// timeLists asks for each group in turn: once to warm up, and then again and again.
func timeLists(by, prefix string, groups int64, list func(string) (int, error)) error {
	var values []string
	for group := range groups {
		values = append(values, fmt.Sprintf("%s-%d", prefix, group))
	}
	round := func() error {
		for _, value := range values {
			found, err := list(value)
			if err != nil {
				return err
			}
			if found != groupSize {
				return fmt.Errorf("%s has %d Pods, not %d", value, found, groupSize)
			}
		}
		return nil
	}
	if err := round(); err != nil {
		return err
	}
	start, lists := time.Now(), 0
	for ; time.Since(start) < listFor; lists += len(values) {
		if err := round(); err != nil {
			return err
		}
	}
	fmt.Printf(`{"Listed":{"by":%q,"micros":%f}}`+"\n", by, time.Since(start).Seconds()*1e6/float64(lists))
	return nil
}
