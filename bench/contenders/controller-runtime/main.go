// The benchmark's operator, in controller-runtime. ../common/src/lib.rs describes its settings and its reports.
package main

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"strconv"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

const (
	anyLoopbackPort = "127.0.0.1:0"
	tunedWorkers    = 16
)

type settings struct {
	workload  string
	objects   int64
	pause     time.Duration
	namespace string
	tuned     bool
}

func main() {
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run() error {
	s, err := readSettings()
	if err != nil {
		return err
	}
	ctrl.SetLogger(logr.FromSlogHandler(slog.NewTextHandler(os.Stderr, nil)))
	manager, err := newManager(s)
	if err != nil {
		return err
	}
	if err := addController(manager, s); err != nil {
		return err
	}
	return manager.Start(ctrl.SetupSignalHandler())
}

func readSettings() (settings, error) {
	objects, err := strconv.ParseInt(os.Getenv("BENCH_OBJECTS"), 10, 64)
	if err != nil {
		return settings{}, fmt.Errorf("set BENCH_OBJECTS to a number: %w", err)
	}
	pause, err := strconv.ParseInt(os.Getenv("BENCH_PAUSE_MICROS"), 10, 64)
	if err != nil {
		return settings{}, fmt.Errorf("set BENCH_PAUSE_MICROS to a number: %w", err)
	}
	return settings{
		workload:  os.Getenv("BENCH_WORKLOAD"),
		objects:   objects,
		pause:     time.Duration(pause) * time.Microsecond,
		namespace: os.Getenv("BENCH_NAMESPACE"),
		tuned:     os.Getenv("BENCH_TUNED") == "true",
	}, nil
}

func newManager(s settings) (ctrl.Manager, error) {
	config, err := ctrl.GetConfig()
	if err != nil {
		return nil, err
	}
	options := ctrl.Options{
		Scheme:                 runtime.NewScheme(),
		Metrics:                server.Options{BindAddress: anyLoopbackPort},
		HealthProbeBindAddress: anyLoopbackPort,
	}
	if err := corev1.AddToScheme(options.Scheme); err != nil {
		return nil, err
	}
	addWidgets(options.Scheme)
	if s.namespace != "" {
		options.Cache.DefaultNamespaces = map[string]cache.Config{s.namespace: {}}
	}
	if s.tuned {
		config.DisableCompression = true
		options.Cache.DefaultTransform = cache.TransformStripManagedFields()
		options.Cache.DefaultUnsafeDisableDeepCopy = new(true)
		options.Controller.MaxConcurrentReconciles = tunedWorkers
	}
	manager, err := ctrl.NewManager(config, options)
	if err != nil {
		return nil, err
	}
	return manager, manager.AddHealthzCheck("ping", healthz.Ping)
}

func addController(manager ctrl.Manager, s settings) error {
	t := &tally{objects: s.objects}
	switch s.workload {
	case "pods":
		return addReader(manager, s, t, func(pod *corev1.Pod) int { return len(pod.Spec.NodeName) }, nil)
	case "pod-lists":
		return addLister(manager, s, t)
	case "secrets":
		return addReader(manager, s, t, func(secret *corev1.Secret) int { return len(secret.Data) }, nil)
	case "widgets":
		return addReader(manager, s, t, func(widget *Widget) int { return len(widget.Spec.Image) }, nil)
	case "children":
		return addParent(manager, s, t)
	case "defaulting", "validation":
		return addWebhook(manager, s)
	default:
		return fmt.Errorf("BENCH_WORKLOAD is %q; use pods, pod-lists, secrets, widgets, children, defaulting or validation", s.workload)
	}
}
