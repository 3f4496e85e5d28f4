package main

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Widget mirrors the type in ../common/src/objects.rs, from which the CRD is made.
type Widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`
	Spec              WidgetSpec   `json:"spec"`
	Status            WidgetStatus `json:"status,omitzero"`
}

type WidgetSpec struct {
	Revision  int64             `json:"revision"`
	Image     string            `json:"image"`
	Replicas  int32             `json:"replicas"`
	Endpoints []Endpoint        `json:"endpoints"`
	Settings  map[string]string `json:"settings"`
}

type Endpoint struct {
	Name string `json:"name"`
	Port int32  `json:"port"`
	Path string `json:"path"`
}

type WidgetStatus struct {
	Revision int64 `json:"revision"`
}

type WidgetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []Widget `json:"items"`
}

func addWidgets(scheme *runtime.Scheme) {
	version := schema.GroupVersion{Group: "bench.unwedge.dev", Version: "v1"}
	scheme.AddKnownTypes(version, &Widget{}, &WidgetList{})
	metav1.AddToGroupVersion(scheme, version)
}

func (w *Widget) deepCopyInto(out *Widget) {
	*out = *w
	w.ObjectMeta.DeepCopyInto(&out.ObjectMeta)
	out.Spec.Endpoints = slices.Clone(w.Spec.Endpoints)
	out.Spec.Settings = maps.Clone(w.Spec.Settings)
}

func (w *Widget) DeepCopyObject() runtime.Object {
	out := new(Widget)
	w.deepCopyInto(out)
	return out
}

func (l *WidgetList) DeepCopyObject() runtime.Object {
	out := &WidgetList{TypeMeta: l.TypeMeta, ListMeta: *l.ListMeta.DeepCopy(), Items: make([]Widget, len(l.Items))}
	for i := range l.Items {
		l.Items[i].deepCopyInto(&out.Items[i])
	}
	return out
}
