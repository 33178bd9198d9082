package testenv

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
	"net"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	rabbit "github.com/rabbitmq/amqp091-go"
	"github.com/redis/go-redis/v9"
)

// Broker is a running broker that keeps its messages through a restart.
type Broker struct {
	*daemon
	TLSPort int
	CAFile  string

	dsn     func(port int, name string) string
	command []string
	ready   func() error
	helper  *daemon
}

// DSN returns the address of a queue, as a Symfony application has it.
func (b *Broker) DSN(name string) string { return b.dsn(b.Port, name) }

// DSNAt is DSN through another loopback port.
func (b *Broker) DSNAt(port int, name string) string { return b.dsn(port, name) }

// Start starts a stopped broker.
func (b *Broker) Start() error { return b.start(b.ready, b.command[0], b.command[1:]...) }

// Stop shuts the broker down cleanly.
func (b *Broker) Stop() { b.stop(syscall.SIGTERM) }

// Crash kills the broker.
func (b *Broker) Crash() { b.stop(syscall.SIGKILL) }

// Close ends the broker and removes its files.
func (b *Broker) Close() {
	b.Crash()
	b.daemon.Close()
	if b.helper != nil {
		b.helper.Close()
	}
}

func newBroker(name string) (*Broker, error) {
	d, err := newDaemon(name)
	if err != nil {
		return nil, err
	}
	b := &Broker{daemon: d, CAFile: filepath.Join(d.dir, "cert.pem")}
	b.TLSPort, err = FreePort()
	if err != nil {
		return nil, err
	}
	key, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), NotAfter: time.Now().Add(24 * time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	cert, errCert := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	der, errKey := x509.MarshalPKCS8PrivateKey(key)
	return b, errors.Join(errCert, errKey,
		d.write("cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}))),
		d.write("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))))
}

func listening(port int) func() error {
	return func() error {
		conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", port))
		if err != nil {
			return err
		}
		return conn.Close()
	}
}

// StartRedis starts a Redis or a Valkey that syncs every write, unless more arguments such as "--appendonly", "no" say otherwise.
func StartRedis(stack Stack, args ...string) (*Broker, error) {
	if _, err := stack.Version(); err != nil {
		return nil, err
	}
	b, err := newBroker("redis")
	if err != nil {
		return nil, err
	}
	b.dsn = func(port int, name string) string {
		return fmt.Sprintf("redis://%s@127.0.0.1:%d/%s", Password, port, name)
	}
	b.command = append([]string{
		stack.Program("redis-server"), "--bind", "127.0.0.1", "--port", strconv.Itoa(b.Port), "--requirepass", Password, "--save", "",
		"--appendonly", "yes", "--appendfsync", "always",
		"--tls-port", strconv.Itoa(b.TLSPort), "--tls-cert-file", "cert.pem", "--tls-key-file", "key.pem", "--tls-auth-clients", "no",
	}, args...)
	b.ready = func() error {
		if err := listening(b.Port)(); err != nil {
			return err
		}
		client := b.RedisClient()
		return errors.Join(client.Ping(context.Background()).Err(), client.Close())
	}
	return b, b.Start()
}

// RedisClient returns a new client of a Redis server.
func (b *Broker) RedisClient() *redis.Client {
	return redis.NewClient(&redis.Options{Addr: fmt.Sprint("127.0.0.1:", b.Port), Password: Password})
}

// StartRabbitMQ starts a node, with a port mapper of its own.
func StartRabbitMQ() (*Broker, error) {
	if _, err := RabbitMQ.Version(); err != nil {
		return nil, err
	}
	b, err := newBroker("rabbitmq")
	if err != nil {
		return nil, err
	}
	b.helper, err = newDaemon("epmd")
	if err != nil {
		return nil, err
	}
	peerPort, err := FreePort()
	err = errors.Join(err, b.helper.start(listening(b.helper.Port),
		RabbitMQ.Program("epmd"), "-address", "127.0.0.1", "-port", strconv.Itoa(b.helper.Port)),
		b.write("plugins", "[].\n"), b.write("rabbitmq.conf", fmt.Sprintf(`listeners.tcp.1 = 127.0.0.1:%d
listeners.ssl.1 = 127.0.0.1:%d
ssl_options.certfile = %[3]s/cert.pem
ssl_options.keyfile = %[3]s/key.pem
distribution.listener.interface = 127.0.0.1
default_user = %s
default_pass = %s
max_message_size = 4000000
`, b.Port, b.TLSPort, b.dir, User, Password)))
	if err != nil {
		return nil, err
	}
	b.env = []string{
		"HOME=" + b.dir, "RABBITMQ_NODENAME=test@localhost",
		fmt.Sprint("ERL_EPMD_PORT=", b.helper.Port), fmt.Sprint("RABBITMQ_DIST_PORT=", peerPort),
		"RABBITMQ_MNESIA_BASE=" + b.dir + "/data", "RABBITMQ_LOG_BASE=" + b.dir, "RABBITMQ_CONFIG_FILE=" + b.dir + "/rabbitmq.conf",
		"RABBITMQ_ENABLED_PLUGINS_FILE=" + b.dir + "/plugins",
		"RABBITMQ_CONF_ENV_FILE=" + b.dir + "/none", "RABBITMQ_ADVANCED_CONFIG_FILE=" + b.dir + "/none",
		// With this the script becomes the server, which then gets our signals.
		"RABBITMQ_ALLOW_INPUT=true", "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=-noinput +Bi +sbwt none +sbwtdcpu none +sbwtdio none",
	}
	b.dsn = func(port int, name string) string {
		return fmt.Sprintf("amqp://%s:%s@127.0.0.1:%d/%%2f/%s", User, Password, port, name)
	}
	b.command = []string{RabbitMQ.Program("rabbitmq-server")}
	b.ready = func() error {
		conn, err := b.DialRabbitMQ()
		if err != nil {
			return err
		}
		return errors.Join(conn.Close(), listening(b.TLSPort)())
	}
	return b, b.Start()
}

// DialRabbitMQ returns a new connection to a RabbitMQ node.
func (b *Broker) DialRabbitMQ() (*rabbit.Connection, error) {
	return rabbit.Dial(fmt.Sprintf("amqp://%s:%s@127.0.0.1:%d/", User, Password, b.Port))
}

// Rabbitmqctl runs that program on a RabbitMQ node.
func (b *Broker) Rabbitmqctl(args ...string) error {
	return run(b.daemon.command(RabbitMQ.Program("rabbitmqctl"), args...))
}

// StartBeanstalkd starts a server that has a binlog, and takes jobs of up to 65,535 bytes, as by default.
func StartBeanstalkd() (*Broker, error) { return startBeanstalkd("-b", ".") }

// StartBeanstalkdInMemory starts a server that has no binlog.
func StartBeanstalkdInMemory() (*Broker, error) { return startBeanstalkd() }

func startBeanstalkd(args ...string) (*Broker, error) {
	b, err := newBroker("beanstalkd")
	if err != nil {
		return nil, err
	}
	b.dsn = func(port int, name string) string {
		return fmt.Sprintf("beanstalkd://127.0.0.1:%d?tube_name=%s&ttr=4", port, name)
	}
	b.command = append([]string{"beanstalkd", "-l", "127.0.0.1", "-p", strconv.Itoa(b.Port)}, args...)
	b.ready = listening(b.Port)
	return b, b.Start()
}
