package serve

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"

	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
)

// meters gathers the metrics of all the server's sandboxes that ask for them.
type meters struct {
	once     sync.Once
	reader   *sdk.ManualReader
	provider *sdk.MeterProvider
}

func (m *meters) started() *meters {
	m.once.Do(func() {
		m.reader = sdk.NewManualReader()
		m.provider = sdk.NewMeterProvider(sdk.WithReader(m.reader))
	})
	return m
}

type metric struct {
	Name        string            `json:"name"`
	Description string            `json:"description"`
	Monotonic   bool              `json:"monotonic"`
	Attributes  map[string]string `json:"attributes"`
	Value       int64             `json:"value"`
}

func metrics(r *request) (any, error) {
	var collected metricdata.ResourceMetrics
	if err := r.server.meters.started().reader.Collect(r.ctx, &collected); err != nil {
		return nil, err
	}
	all := []metric{}
	for _, scope := range collected.ScopeMetrics {
		for _, m := range scope.Metrics {
			sum, _ := m.Data.(metricdata.Sum[int64]) // every instrument is a counter of integers
			for _, point := range sum.DataPoints {
				attributes := map[string]string{}
				for _, pair := range point.Attributes.ToSlice() {
					attributes[string(pair.Key)] = pair.Value.AsString()
				}
				all = append(all, metric{m.Name, m.Description, sum.IsMonotonic, attributes, point.Value})
			}
		}
	}
	slices.SortFunc(all, func(a, b metric) int {
		return cmp.Or(strings.Compare(a.Name, b.Name), strings.Compare(fmt.Sprint(a.Attributes), fmt.Sprint(b.Attributes)))
	})
	return all, nil
}
