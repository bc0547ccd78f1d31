// Command metricdoc writes the tables of the controller's metrics into the page that its argument names.
package main

import (
	"fmt"
	"log"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/svm-controller/svm-controller/internal/controller/metrics"
)

var (
	generatedPart = regexp.MustCompile(`(?s)<!-- begin (\w+) -->.*?<!-- end -->`)
	// A Desc shows its parts only as text.
	descParts = regexp.MustCompile(`^Desc\{fqName: "(\w+)", help: (".*?[^\\]"),.* variableLabels: \{(.*)\}\}$`)
)

// collectors is a Registerer that keeps the order.
type collectors struct {
	prometheus.Registerer
	all []prometheus.Collector
}

func (c *collectors) MustRegister(more ...prometheus.Collector) { c.all = append(c.all, more...) }

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: metricdoc FILE")
	}
	everyReplica := &collectors{}
	metrics.NewObserver(everyReplica)
	metrics.NewLeader(everyReplica)
	tables := map[string]string{
		"replica":   table(everyReplica.all...),
		"leader":    table(metrics.NewMigrations(nil), metrics.NewCRDs(nil), metrics.NewReferences(nil)),
		"staleness": table(metrics.NewStaleness(nil)),
	}
	before, err := os.ReadFile(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	page := generatedPart.ReplaceAllStringFunc(string(before), func(part string) string {
		name := generatedPart.FindStringSubmatch(part)[1]
		return fmt.Sprintf("<!-- begin %s -->\n%s<!-- end -->", name, tables[name])
	})
	if err := os.WriteFile(os.Args[1], []byte(page), 0o644); err != nil {
		log.Fatal(err)
	}
}

func table(all ...prometheus.Collector) string {
	descriptions := make(chan *prometheus.Desc)
	go func() {
		defer close(descriptions)
		for _, collector := range all {
			collector.Describe(descriptions)
		}
	}()
	var text strings.Builder
	text.WriteString("| Name | Labels | Meaning |\n|---|---|---|\n")
	for description := range descriptions {
		parts := descParts.FindStringSubmatch(description.String())
		if parts == nil {
			log.Fatalf("cannot read %s", description)
		}
		help, err := strconv.Unquote(parts[2])
		if err != nil {
			log.Fatal(err)
		}
		labels := ""
		if parts[3] != "" {
			labels = "`" + strings.ReplaceAll(parts[3], ",", "`, `") + "`"
		}
		fmt.Fprintf(&text, "| `%s` | %s | %s |\n", parts[1], labels, strings.TrimSuffix(help, "."))
	}
	return text.String()
}
