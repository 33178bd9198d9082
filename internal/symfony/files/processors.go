package files

import (
	"encoding/base64"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Truthy is Symfony's rule for text that stands for a boolean.
func Truthy(value string) bool {
	n, err := strconv.ParseFloat(value, 64)
	return err == nil && n != 0 || slices.Contains([]string{"true", "on", "yes"}, strings.ToLower(value))
}

// scalar returns a value as text. Null is empty.
func scalar(value any) (string, bool) {
	switch v := value.(type) {
	case nil:
		return "", true
	case string:
		return v, true
	case bool:
		return strconv.FormatBool(v), true
	case float64:
		return strconv.FormatFloat(v, 'f', -1, 64), true
	}
	return "", false
}

// process evaluates the inside of %env(...)%, from right to left, as EnvVarProcessor does.
func (x *expansion) process(expression string) (any, error) {
	processor, rest, found := strings.Cut(expression, ":")
	if !found {
		return x.variable(expression)
	}
	var argument string
	if processor == "default" || processor == "key" {
		argument, rest, _ = strings.Cut(rest, ":")
	}
	convert, converts := conversions[processor]
	if !converts && !slices.Contains([]string{"default", "defined", "key", "shuffle", "resolve", "file"}, processor) {
		return nil, fmt.Errorf("the env processor %q needs the application's PHP: give the value in msgctl.yaml", processor)
	}
	value, err := x.process(rest)
	_, unset := errors.AsType[unsetError](err)
	text, isScalar := scalar(value)
	switch {
	case processor == "defined" && (unset || err == nil):
		return !unset && (!isScalar || text != ""), nil
	case processor == "default" && (unset || err == nil && isScalar && text == ""):
		if argument == "" {
			return nil, nil
		}
		return x.placeholder(argument, false)
	case err != nil || processor == "default":
		return value, err
	case processor == "key":
		return pickKey(value, argument, rest)
	case processor == "shuffle":
		list, _ := value.([]any)
		rand.Shuffle(len(list), func(i, j int) { list[i], list[j] = list[j], list[i] })
		return list, nil
	case !isScalar:
		return nil, fmt.Errorf("%s is a list or a map, which %s: does not take", rest, processor)
	case value == nil:
		return nil, nil
	case processor == "resolve":
		return x.text(text, Placeholders)
	case processor == "file":
		if !filepath.IsAbs(text) {
			text = filepath.Join(x.env.dir, text)
		}
		data, err := ReadFile(text)
		if err != nil {
			return nil, fmt.Errorf("the file that %s names cannot be read (%w): check it", rest, errors.Unwrap(err))
		}
		return string(data), nil
	}
	value, err = convert(text)
	if err != nil {
		return nil, fmt.Errorf("%s is not valid for %s: correct it", rest, processor)
	}
	return value, nil
}

func pickKey(value any, key, of string) (any, error) {
	switch v := value.(type) {
	case map[string]any:
		if item, found := v[key]; found {
			return item, nil
		}
	case []any:
		if i, err := strconv.Atoi(key); err == nil && i >= 0 && i < len(v) {
			return v[i], nil
		}
	}
	return nil, unsetError("key " + key + " of " + of)
}

var conversions = map[string]func(string) (any, error){
	"string":    func(s string) (any, error) { return s, nil },
	"trim":      func(s string) (any, error) { return strings.TrimSpace(s), nil },
	"bool":      func(s string) (any, error) { return Truthy(s), nil },
	"not":       func(s string) (any, error) { return !Truthy(s), nil },
	"urlencode": func(s string) (any, error) { return strings.ReplaceAll(url.QueryEscape(s), "+", "%20"), nil },
	"float":     func(s string) (any, error) { return strconv.ParseFloat(strings.TrimSpace(s), 64) },
	"int": func(s string) (any, error) {
		n, err := strconv.ParseFloat(strings.TrimSpace(s), 64)
		return strconv.FormatInt(int64(n), 10), err
	},
	"base64": func(s string) (any, error) {
		data, err := base64.RawStdEncoding.DecodeString(strings.NewReplacer("-", "+", "_", "/", "=", "").Replace(s))
		return string(data), err
	},
	"json": func(s string) (value any, err error) {
		err = json.Unmarshal([]byte(s), &value)
		return value, err
	},
	"csv": func(s string) (any, error) {
		fields, err := csv.NewReader(strings.NewReader(s)).Read()
		list := make([]any, len(fields))
		for i, field := range fields {
			list[i] = field
		}
		return list, err
	},
	"url": func(s string) (any, error) {
		u, err := url.Parse(s)
		if err != nil {
			return nil, err
		}
		password, _ := u.User.Password()
		return map[string]any{
			"scheme": u.Scheme, "host": u.Hostname(), "port": u.Port(), "user": u.User.Username(), "pass": password,
			"path": strings.TrimPrefix(u.Path, "/"), "query": u.RawQuery, "fragment": u.Fragment,
		}, nil
	},
	"query_string": func(s string) (any, error) {
		if _, after, found := strings.Cut(s, "?"); found {
			s = after
		}
		query, err := url.ParseQuery(s)
		values := map[string]any{}
		for key, all := range query {
			values[key] = all[len(all)-1]
		}
		return values, err
	},
}
