package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

// These mirror ../common/src/admission.rs.
const (
	admitPath     = "/admit"
	admittedLabel = "admitted"
)

func addWebhook(manager ctrl.Manager, s settings) error {
	host, port, hostErr := net.SplitHostPort(os.Getenv("BENCH_WEBHOOK_ADDRESS"))
	number, portErr := strconv.Atoi(port)
	if err := errors.Join(hostErr, portErr); err != nil {
		return fmt.Errorf("set BENCH_WEBHOOK_ADDRESS to HOST:PORT: %w", err)
	}
	server := webhook.NewServer(webhook.Options{Host: host, Port: number, CertDir: os.Getenv("BENCH_CERTIFICATE")})
	switch scheme := manager.GetScheme(); {
	case s.workload == "validation":
		server.Register(admitPath, admission.WithValidator[*corev1.Pod](scheme, pinned{}))
	case s.tuned:
		server.Register(admitPath, &webhook.Admission{Handler: patcher{admission.NewDecoder(scheme)}})
	default:
		server.Register(admitPath, admission.WithDefaulter[*corev1.Pod](scheme, defaults{}))
	}
	return manager.Add(server)
}

func nodeVariable(pod *corev1.Pod) corev1.EnvVar {
	return corev1.EnvVar{Name: "NODE", Value: pod.Spec.NodeName}
}

type defaults struct{}

func (defaults) Default(_ context.Context, pod *corev1.Pod) error {
	pod.Labels[admittedLabel] = "true"
	for i := range pod.Spec.Containers {
		pod.Spec.Containers[i].Env = append(pod.Spec.Containers[i].Env, nodeVariable(pod))
	}
	return nil
}

// patcher writes the same patch by hand, which spares it the encoding and the comparison.
type patcher struct{ decoder admission.Decoder }

func (p patcher) Handle(_ context.Context, request admission.Request) admission.Response {
	pod := &corev1.Pod{}
	if err := p.decoder.Decode(request, pod); err != nil {
		return admission.Errored(http.StatusBadRequest, err)
	}
	steps := []webhook.JSONPatchOp{{Operation: "add", Path: "/metadata/labels/" + admittedLabel, Value: "true"}}
	for i := range pod.Spec.Containers {
		path := "/spec/containers/" + strconv.Itoa(i) + "/env/-"
		steps = append(steps, webhook.JSONPatchOp{Operation: "add", Path: path, Value: nodeVariable(pod)})
	}
	return admission.Patched("", steps...)
}

type pinned struct{}

func (pinned) ValidateCreate(_ context.Context, pod *corev1.Pod) (admission.Warnings, error) {
	var faults field.ErrorList
	for i := range pod.Spec.Containers {
		if image := pod.Spec.Containers[i].Image; strings.HasSuffix(image, ":latest") {
			path := field.NewPath("spec", "containers").Index(i).Child("image")
			faults = append(faults, field.Invalid(path, image, "must be pinned"))
		}
	}
	return nil, faults.ToAggregate()
}

func (p pinned) ValidateUpdate(ctx context.Context, _, pod *corev1.Pod) (admission.Warnings, error) {
	return p.ValidateCreate(ctx, pod)
}

func (pinned) ValidateDelete(context.Context, *corev1.Pod) (admission.Warnings, error) {
	return nil, nil
}
