// Command worker does the jobs in interop/README.md with franz-go.
package main

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log"
	"os"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

func main() {
	if len(os.Args) < 4 {
		log.Fatal("usage: worker JOB BROKERS TOPIC [ARGUMENT...]")
	}
	job, topic, args := os.Args[1], os.Args[3], os.Args[4:]
	options := connectTo(os.Args[2])
	switch job {
	case "produce":
		produce(options, topic, args[0])
	case "read":
		read(options, topic)
	case "member":
		member(options, topic, args[0], args[1])
	case "transform":
		transform(options, topic, args[0], args[1], args[2])
	default:
		log.Fatalf("there is no job named %q", job)
	}
}

func connectTo(brokers string) []kgo.Opt {
	options := []kgo.Opt{
		kgo.SeedBrokers(brokers),
		kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelInfo, nil)),
	}
	if authority := os.Getenv("INTEROP_CA_FILE"); authority != "" {
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(must(os.ReadFile(authority)))
		login := scram.Auth{User: os.Getenv("INTEROP_USER"), Pass: os.Getenv("INTEROP_PASSWORD")}
		mechanism := login.AsSha256Mechanism()
		if wanted := os.Getenv("INTEROP_MECHANISM"); wanted != mechanism.Name() {
			log.Fatalf("this worker logs in with %s, not %s", mechanism.Name(), wanted)
		}
		options = append(options, kgo.DialTLSConfig(&tls.Config{RootCAs: roots}), kgo.SASL(mechanism))
	}
	return options
}

// say prints a line in one write, because workers share a file.
func say(words ...any) {
	fmt.Println(words...)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
