package pagecache

import (
	"context"
	"net/http"
	"reflect"
)

type renderKey struct{}

// A renderContext is the handler's context. It leads Tag to the render, and sees what the handler looks up.
type renderContext struct {
	context.Context
	render *render
}

func (c renderContext) Value(key any) any {
	if key == (renderKey{}) {
		return c.render
	}
	value := c.Context.Value(key)
	if value != nil && reflect.TypeOf(value) != cancelContext {
		c.render.readValue.Store(true)
	}
	switch {
	case key == http.ServerContextKey && value == nil:
		// httputil.ReverseProxy asks when its upstream breaks off. Under net/http's server it then
		// panics. Under any other, such as one for HTTP/3, it returns as if the body were whole.
		c.render.cutShort.Store(true)
	case !lasts(value):
		c.render.next.noteBorrowed(key)
	}
	return value
}

// renderOf returns the render that ctx belongs to, or nil.
func renderOf(ctx context.Context) *render {
	rn, _ := ctx.Value(renderKey{}).(*render)
	return rn
}

// ginContextKey is gin.ContextKey, for which a *gin.Context returns itself.
const ginContextKey = "_gin-gonic/gin/contextkey"

// requestContext sees through a *gin.Context, which by default hides the values of its request's context.
func requestContext(ctx context.Context) context.Context {
	if renderOf(ctx) != nil {
		return ctx
	}
	gin := reflect.Indirect(reflect.ValueOf(ctx.Value(ginContextKey)))
	if gin.Kind() != reflect.Struct {
		return ctx
	}
	field := gin.FieldByName("Request")
	if !field.IsValid() {
		return ctx
	}
	if r, _ := reflect.TypeAssert[*http.Request](field); r != nil {
		return r.Context()
	}
	return ctx
}
