package main

import (
	"context"
	"encoding/json"
	"maps"
	"strconv"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// parent gives each Widget a ConfigMap, and then notes the revision in its status.
type parent struct {
	client.Client
	// The revision last written to each status, by UID, since the cache may lag behind it.
	written sync.Map
}

func addParent(manager ctrl.Manager, s settings, t *tally) error {
	p := &parent{Client: manager.GetClient()}
	converge, filters := p.asScaffolded, builder.WithPredicates()
	if s.tuned {
		converge, filters = p.byHand, builder.WithPredicates(predicate.GenerationChangedPredicate{})
	}
	pass := passFunc[*Widget](func(ctx context.Context, widget *Widget) (ctrl.Result, error) {
		t.pass(widget.Labels)
		return ctrl.Result{}, converge(ctx, widget)
	})
	return ctrl.NewControllerManagedBy(manager).
		For(&Widget{}, filters).
		Owns(&corev1.ConfigMap{}).
		Complete(reconcile.AsReconciler(p.Client, pass))
}

func (p *parent) asScaffolded(ctx context.Context, widget *Widget) error {
	child := emptyChild(widget)
	_, err := ctrl.CreateOrUpdate(ctx, p.Client, child, func() error { return p.fill(child, widget) })
	if err != nil || widget.Status.Revision == widget.Spec.Revision {
		return err
	}
	widget.Status.Revision = widget.Spec.Revision
	return p.Status().Update(ctx, widget)
}

// byHand patches only what differs. What it reads is the cache's own copy, so it writes through empty objects.
func (p *parent) byHand(ctx context.Context, widget *Widget) error {
	var live corev1.ConfigMap
	err := p.Get(ctx, client.ObjectKeyFromObject(widget), &live)
	child, data := emptyChild(widget), childData(widget)
	switch {
	case errors.IsNotFound(err):
		if err = p.fill(child, widget); err == nil {
			err = p.Create(ctx, child)
		}
	case err == nil && !maps.Equal(live.Data, data):
		err = p.Patch(ctx, child, mergePatch{"data": data})
	}
	revision := widget.Spec.Revision
	if written, _ := p.written.Load(widget.UID); err != nil || widget.Status.Revision == revision || written == revision {
		return err
	}
	if err = p.Status().Patch(ctx, &Widget{ObjectMeta: nameOf(widget)}, mergePatch{"status": WidgetStatus{revision}}); err == nil {
		p.written.Store(widget.UID, revision)
	}
	return err
}

func (p *parent) fill(child *corev1.ConfigMap, widget *Widget) error {
	child.Data = childData(widget)
	return ctrl.SetControllerReference(widget, child, p.Scheme())
}

func nameOf(widget *Widget) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: widget.Namespace, Name: widget.Name}
}

func emptyChild(widget *Widget) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: nameOf(widget)}
}

func childData(widget *Widget) map[string]string {
	return map[string]string{"image": widget.Spec.Image, "revision": strconv.FormatInt(widget.Spec.Revision, 10)}
}

type mergePatch map[string]any

func (mergePatch) Type() types.PatchType                { return types.MergePatchType }
func (m mergePatch) Data(client.Object) ([]byte, error) { return json.Marshal(m) }
